//! What `src/util/dispatch.rs` assumes of tracing-core, which promises none of it. If one of these
//! fails after an update, that file must change too.

use std::{panic, ptr, thread};

use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, dispatcher};
use tracing_subscriber::registry;

use crate::alone;

fn address() -> usize {
    dispatcher::get_default(|dispatch| ptr::from_ref(dispatch).addr())
}

fn scoped<R>(f: impl FnOnce() -> R) -> R {
    dispatcher::with_default(&Dispatch::new(registry()), f)
}

fn on_another_thread<R: Send + 'static>(f: fn() -> R) -> R {
    thread::spawn(f).join().unwrap()
}

fn is_inside_subscriber() -> bool {
    tracing_core::dispatcher::get_current(|_| ()).is_none()
}

#[test]
fn no_dispatcher_and_the_global_one_each_have_one_address_on_every_thread() {
    alone(|| {
        let none = address();
        assert_eq!(scoped(|| on_another_thread(address)), none);
        dispatcher::set_global_default(Dispatch::new(registry())).unwrap();
        let global = address();
        assert_ne!(global, none);
        assert_eq!(on_another_thread(address), global);
        assert_eq!(scoped(|| on_another_thread(address)), global);
    });
}

#[test]
fn a_thread_keeps_all_of_its_scoped_dispatchers_at_one_address() {
    alone(|| {
        let (none, first) = (address(), scoped(address));
        assert_ne!(first, none);
        assert_eq!(scoped(|| scoped(address)), first);
        assert_eq!(dispatcher::with_default(&Dispatch::none(), address), first);
    });
}

#[test]
fn a_nested_call_sees_no_dispatcher() {
    alone(|| {
        let none = address();
        let nested = || (address(), Dispatch::default().is::<NoSubscriber>());
        assert_eq!(
            scoped(|| dispatcher::get_default(|_| nested())),
            (none, true)
        );
    });
}

#[test]
fn the_hidden_function_tells_exactly_where_setting_a_dispatcher_panics() {
    alone(|| {
        panic::set_hook(Box::new(|_| ()));
        let look = || {
            let set = || drop(dispatcher::set_default(&Dispatch::none()));
            (is_inside_subscriber(), panic::catch_unwind(set).is_err())
        };
        assert_eq!(look(), (false, false));
        assert_eq!(dispatcher::get_default(|_| look()), (false, false));
        assert_eq!(scoped(look), (false, false));
        assert_eq!(scoped(|| dispatcher::get_default(|_| look())), (true, true));
    });
}
