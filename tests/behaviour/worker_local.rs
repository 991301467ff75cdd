//! One value per thread.

use std::any::Any;
use std::rc::Rc;
use std::sync::LazyLock;

use coremax::{Pool, WorkerLocal};
use futures::executor::block_on;

use crate::support::{Counter, Journal, OnDrop, finish, join, thread_name, until_eq};

#[test]
fn each_worker_builds_one_value_and_drops_it_itself() {
    let (pool, built, dropped) = (Pool::fixed(2), Journal::default(), Journal::default());
    let (on_build, on_drop) = (built.clone(), dropped.clone());
    let local = WorkerLocal::new(
        move || {
            let (owner, on_drop) = (thread_name(), on_drop.clone());
            on_build.push(owner.clone());
            Ok::<_, ()>(Rc::new(OnDrop::new(move || {
                on_drop.push(owner == thread_name())
            })))
        },
        |_| true,
    );
    let task = move || local.with(|_| Ok(()));
    assert!(
        block_on(pool.invoke_all(vec![task.clone(); 200]))
            .iter()
            .all(Result::is_ok)
    );
    assert!(dropped.entries().is_empty());
    finish(&pool);
    assert_eq!(
        (built.entries().len(), dropped.entries()),
        (2, vec![true; 2])
    );
}

#[test]
fn a_value_is_rebuilt_after_a_failed_init_or_a_panic_but_not_after_an_error() {
    let (pool, builds) = (Pool::fixed(1), Counter::default());
    let local = WorkerLocal::new(
        move || Some(builds.add()).filter(|n| *n > 1).ok_or("init"),
        |_| true,
    );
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
    let [a, b] = [1, 2].map(|n| WorkerLocal::new(move || Ok::<_, ()>(n), |_| true));
    assert_eq!(a.with(|a| b.with(|b| Ok((*a, *b)))), Ok((1, 2)));
}

#[test]
#[should_panic = "re-entered"]
fn re_entering_a_local_panics() {
    let local = WorkerLocal::new(|| Ok::<_, ()>(1), |_| true);
    let _ = local.with(|_| local.with(|_| Ok(())));
}

#[test]
fn p3_a_value_can_use_another_local_in_its_destructor() {
    let (pool, journal) = (Pool::fixed(1), Journal::default());
    let (other, shared) = (
        WorkerLocal::new(|| Ok::<_, ()>(7), |_| true),
        journal.clone(),
    );
    let local = WorkerLocal::new(
        move || {
            let (other, shared) = (other.clone(), shared.clone());
            Ok::<_, ()>(OnDrop::new(move || shared.push(other.with(|n| Ok(*n)))))
        },
        |_| true,
    );
    join(pool.submit(move || local.with(|_| Ok(()))))
        .unwrap()
        .unwrap();
    finish(&pool);
    assert_eq!(journal.entries(), [Ok(7)]);
}

fn counting(drops: &Counter) -> WorkerLocal<OnDrop, ()> {
    let drops = drops.clone();
    WorkerLocal::new(move || Ok(drops.drops()), |_| true)
}

fn touch<V: 'static>(local: &WorkerLocal<V, ()>) -> impl FnOnce() + Send + use<V> {
    let local = local.clone();
    move || local.with(|_| Ok(())).unwrap()
}

#[test]
fn a_worker_drops_the_value_of_a_dropped_local_by_its_next_task() {
    for pool in [
        Pool::fixed(1),
        #[cfg(feature = "rayon")]
        Pool::builder()
            .max_threads(1)
            .build_work_stealing()
            .unwrap(),
    ] {
        let drops = Counter::default();
        for round in 1..=50 {
            let (local, drops) = (counting(&drops), drops.clone());
            join(pool.submit(touch(&local))).unwrap();
            drop(local);
            assert_eq!(join(pool.submit(move || drops.get())).unwrap(), round);
        }
    }
}

#[test]
fn the_thread_that_drops_the_last_clone_drops_its_value_at_once() {
    let drops = Counter::default();
    let local = counting(&drops);
    touch(&local)();
    assert_eq!(drops.get(), 0);
    drop(local);
    assert_eq!(drops.get(), 1);
}

#[test]
fn a_thread_can_hold_many_values_and_lose_them_one_by_one() {
    const LOCALS: usize = 200_000;
    let (pool, drops) = (Pool::fixed(1), Counter::default());
    let locals = Vec::from_iter((0..LOCALS).map(|_| counting(&drops)));
    let built = pool.submit(move || {
        locals.iter().for_each(|local| touch(local)());
        locals
    });
    for local in join(built).unwrap() {
        pool.execute(move || drop(local)).unwrap();
    }
    until_eq(|| drops.get(), LOCALS);
}

#[test]
fn values_that_own_each_others_locals_drop_without_recursion() {
    const LOCALS: usize = 50_000;
    let (drops, mut last) = (Counter::default(), None::<Box<dyn Any>>);
    for _ in 0..LOCALS {
        let drops = drops.clone();
        let local = WorkerLocal::new(move || Ok::<_, ()>((drops.drops(), None)), |_| true);
        let link = |value: &mut (_, _)| Ok(std::mem::replace(&mut value.1, last.take()));
        local.with(link).unwrap();
        last = Some(Box::new(local));
    }
    drop(last);
    assert_eq!(drops.get(), LOCALS);
}

#[test]
fn a_destructor_that_rebuilds_its_own_value_does_not_keep_its_worker() {
    static LOCAL: LazyLock<WorkerLocal<OnDrop, ()>> =
        LazyLock::new(|| WorkerLocal::new(|| Ok(OnDrop::new(touch(&LOCAL))), |_| true));
    let pool = Pool::fixed(1);
    join(pool.submit(touch(&LOCAL))).unwrap();
    finish(&pool);
}

#[test]
fn a_discarded_value_is_dropped_once_it_is_out_of_use_and_then_rebuilt() {
    let drops = Counter::default();
    let local = counting(&drops);
    local.discard();
    touch(&local)();
    local.discard();
    assert_eq!(drops.get(), 1);
    let inside = local.with(|_| {
        local.discard();
        Ok(drops.get())
    });
    assert_eq!((inside, drops.get()), (Ok(1), 2));
    touch(&local)();
    assert_eq!(drops.get(), 2);
}

#[test]
fn discarding_leaves_other_threads_their_values() {
    let (pool, drops) = (Pool::fixed(1), Counter::default());
    let local = counting(&drops);
    join(pool.submit(touch(&local))).unwrap();
    local.discard();
    join(pool.submit(touch(&local))).unwrap();
    assert_eq!(drops.get(), 0);
}

#[test]
fn try_with_converts_the_error_of_init_and_keeps_the_value_after_its_own() {
    let builds = Counter::default();
    let local = WorkerLocal::new(
        move || Some(builds.add()).filter(|n| *n > 1).ok_or("init"),
        |_| true,
    );
    let fail = || local.try_with(|n| Err::<(), _>(format!("query {n}")));
    assert_eq!(
        [fail(), fail(), fail()].map(Result::unwrap_err),
        ["init", "query 2", "query 2"]
    );
}
