//! One value per thread.

use std::rc::Rc;

use coremax::{Pool, WorkerLocal};
use futures::executor::block_on;

use crate::support::{Counter, Journal, OnDrop, finish, join, thread_name};

#[test]
fn each_worker_builds_one_value_and_drops_it_itself() {
    let (pool, built, dropped) = (Pool::fixed(2), Journal::default(), Journal::default());
    let (on_build, on_drop) = (built.clone(), dropped.clone());
    let local = WorkerLocal::new(move || {
        let (owner, on_drop) = (thread_name(), on_drop.clone());
        on_build.push(owner.clone());
        Ok::<_, ()>(Rc::new(OnDrop::new(move || {
            on_drop.push(owner == thread_name())
        })))
    });
    let task = move || local.with(|_| Ok(()));
    assert!(
        block_on(pool.invoke_all(vec![task.clone(); 200]))
            .iter()
            .all(Result::is_ok)
    );
    assert_eq!(dropped.entries(), []);
    finish(&pool);
    assert_eq!(
        (built.entries().len(), dropped.entries()),
        (2, vec![true; 2])
    );
}

#[test]
fn a_value_is_rebuilt_after_a_failed_init_or_a_panic_but_not_after_an_error() {
    let (pool, builds) = (Pool::fixed(1), Counter::default());
    let local = WorkerLocal::new(move || Some(builds.add()).filter(|n| *n > 1).ok_or("init"));
    let call = |f: fn(&mut usize) -> Result<usize, &'static str>| {
        let local = local.clone();
        join(pool.submit(move || local.with(f))).ok()
    };
    assert_eq!(call(|n| Ok(*n)), Some(Err("init")));
    assert_eq!(call(|_| Err("query")), Some(Err("query")));
    assert_eq!(call(|n| Ok(*n)), Some(Ok(2)));
    assert_eq!(call(|_| panic!("boom")), None);
    assert_eq!(call(|n| Ok(*n)), Some(Ok(3)));
}

#[test]
fn different_locals_nest() {
    let [a, b] = [1, 2].map(|n| WorkerLocal::new(move || Ok::<_, ()>(n)));
    assert_eq!(a.with(|a| b.with(|b| Ok((*a, *b)))), Ok((1, 2)));
}

#[test]
#[should_panic = "re-entered"]
fn re_entering_a_local_panics() {
    let local = WorkerLocal::new(|| Ok::<_, ()>(1));
    let _ = local.with(|_| local.with(|_| Ok(())));
}

#[test]
fn p3_a_value_can_use_another_local_in_its_destructor() {
    let (pool, journal) = (Pool::fixed(1), Journal::default());
    let (other, shared) = (WorkerLocal::new(|| Ok::<_, ()>(7)), journal.clone());
    let local = WorkerLocal::new(move || {
        let (other, shared) = (other.clone(), shared.clone());
        Ok::<_, ()>(OnDrop::new(move || shared.push(other.with(|n| Ok(*n)))))
    });
    join(pool.submit(move || local.with(|_| Ok(()))))
        .unwrap()
        .unwrap();
    finish(&pool);
    assert_eq!(journal.entries(), [Ok(7)]);
}
