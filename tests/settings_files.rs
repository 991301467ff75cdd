//! Settings in TOML and JSON, as people type them.
//!
//! This is a crate of its own, because `serde_json` makes `assert_eq!(list, [])` ambiguous in every
//! test that is linked with it.

#![cfg(feature = "serde")]

use std::time::Duration;

use coremax::{Growth, Order, Pool, Queue, RejectionPolicy, Settings, ThreadPriority};

fn toml_error(text: &str) -> String {
    let error = toml::from_str::<Settings>(text).expect_err(text);
    // Without the quoted line, which would name the field by itself.
    error.message().to_owned()
}

fn json_error(text: &str) -> String {
    let error = serde_json::from_str::<Settings>(text).expect_err(text);
    error.to_string()
}

#[track_caller]
fn assert_round_trip(settings: &Settings) {
    let toml = toml::to_string(settings).unwrap();
    assert_eq!(toml::from_str(&toml), Ok(settings.clone()), "{toml}");
    // A `Table` holds only the integers that every TOML parser must accept.
    let table: toml::Table = toml.parse().unwrap();
    assert_eq!(table.try_into(), Ok(settings.clone()), "{toml}");
    let json = serde_json::to_string(settings).unwrap();
    assert_eq!(serde_json::from_str::<Settings>(&json).unwrap(), *settings);
}

#[test]
fn every_field_is_read_from_toml_and_json() {
    let mut expected = Settings::default();
    expected.core_threads = Some(2);
    expected.max_threads = Some(8);
    expected.keep_alive = Some(Duration::from_secs(90));
    expected.queue = Some(Queue::Bounded(64));
    expected.order = Some(Order::Adaptive);
    expected.growth = Some(Growth::ThreadsFirst);
    expected.rejection = Some(RejectionPolicy::Wait(Duration::from_millis(1500)));
    expected.max_waiters = Some(1000);
    expected.max_queue_wait = Some(Duration::MAX);
    expected.thread_priority = Some(ThreadPriority::Low);
    expected.spin = Some(false);
    let toml = r#"
        core_threads = 2
        max_threads = 8
        keep_alive = "1m 30s"
        queue = 64
        order = "adaptive"
        growth = "threads_first"
        rejection = { wait = "1.5s" }
        max_waiters = 1_000
        max_queue_wait = "never"
        thread_priority = "low"
        spin = false
    "#;
    assert_eq!(toml::from_str(toml), Ok(expected.clone()));
    let json = r#"{
        "core_threads": 2, "max_threads": 8, "keep_alive": "90 seconds", "queue": 64,
        "order": "adaptive", "growth": "threads_first", "rejection": { "wait": "1500ms" },
        "max_waiters": 1000, "max_queue_wait": "never", "thread_priority": "low", "spin": false
    }"#;
    assert_eq!(serde_json::from_str::<Settings>(json).unwrap(), expected);
}

#[test]
fn what_is_not_set_is_left_out_and_null_sets_nothing() {
    let mut settings = Settings::default();
    assert_eq!(toml::from_str(""), Ok(settings.clone()));
    let null = serde_json::from_str::<Settings>(r#"{ "queue": null }"#);
    assert_eq!(null.unwrap(), settings);

    settings.keep_alive = Some(Duration::from_secs(30));
    settings.rejection = Some(RejectionPolicy::CallerRuns);
    settings.max_waiters = Some(usize::MAX);
    assert_eq!(
        serde_json::to_string(&settings).unwrap(),
        r#"{"keep_alive":"30s","rejection":"caller_runs","max_waiters":"unbounded"}"#
    );
}

#[test]
fn the_settings_of_any_pool_survive_a_round_trip() {
    use RejectionPolicy::{Abort, CallerRuns, Discard, DiscardOldest, NewThread, Wait};

    let sized = || Pool::builder().core_threads(2).queue(Queue::Bounded(1));
    let mut builders = vec![Pool::builder(), sized().queue(Queue::Rendezvous)];
    let policies = [Abort, CallerRuns, Discard, DiscardOldest, NewThread];
    builders.extend(policies.map(|policy| sized().rejection(policy)));
    builders.extend([Order::Fifo, Order::Adaptive].map(|o| sized().order(o)));
    let growths = [Growth::QueueFirst, Growth::ThreadsFirst, Growth::Auto];
    builders.extend(growths.map(|growth| sized().growth(growth)));
    let counts = [0, usize::MAX / 2, usize::MAX / 2 + 1, usize::MAX];
    builders.extend(counts.map(|n| sized().queue(Queue::Bounded(n)).max_waiters(n)));
    let durations = [
        Duration::ZERO,
        Duration::new(40 * 86_400, 1_001_001),
        Duration::from_secs(u64::MAX),
        Duration::MAX - Duration::from_nanos(1),
        Duration::MAX,
    ];
    builders.extend(durations.map(|d| sized().keep_alive(d).max_queue_wait(d).rejection(Wait(d))));
    for builder in builders {
        assert_round_trip(&builder.build().unwrap().settings());
    }
}

#[test]
fn a_file_has_every_setting_but_a_rejection_hook() {
    let plain = Pool::builder().queue(Queue::Bounded(1));
    let mut expected = plain.build().unwrap().settings();
    expected.rejection = None;
    let hooked = Pool::builder().queue(Queue::Bounded(1));
    let hooked = hooked.rejection_with(|_| RejectionPolicy::Abort);
    let file = toml::to_string(&hooked.build().unwrap().settings()).unwrap();
    assert_eq!(toml::from_str(&file), Ok(expected));
}

#[test]
fn a_wrong_value_names_its_field_and_what_that_accepts() {
    // Each value is valid syntax in both languages.
    let mistakes: [(&str, &[&str], &str); 11] = [
        ("core_threads", &["-1", "2.5", "true"], "a whole number"),
        ("max_threads", &[r#""6 4""#, "[8]", "{}"], "a whole number"),
        (
            "keep_alive",
            &["30", r#""30""#, r#""-5s""#, r#""5M""#, r#""1H 5 M""#],
            r#""30s""#,
        ),
        ("queue", &["-1", r#""-64""#, r#""none""#], r#""unbounded""#),
        ("order", &[r#""adapt""#, "1"], r#""adaptive""#),
        ("growth", &[r#""threads""#], r#""threads_first""#),
        ("rejection", &[r#""wait""#, "{}"], r#"{ wait = "5s" }"#),
        ("thread_priority", &[r#""high""#, "10"], r#""low""#),
        ("spin", &[r#""no""#, "0"], "true or false"),
        ("max_waiters", &["-1", "1e3"], r#""unbounded""#),
        (
            "max_queue_wait",
            &[
                "0.5",
                r#""""#,
                r#""999999999999999years""#,
                r#""18446744073709551615s 1000ms""#,
            ],
            r#""never""#,
        ),
    ];
    for (field, values, accepts) in mistakes {
        for value in values {
            let toml = toml_error(&format!("{field} = {value}"));
            let json = json_error(&format!(r#"{{ "{field}": {value} }}"#));
            for message in [toml, json] {
                assert!(message.contains(&format!("`{field}`")), "{message}");
                assert!(message.contains(accepts), "{message}");
            }
        }
    }
}

#[test]
fn words_are_read_in_any_case_with_either_separator_and_with_spaces_around() {
    let lines = [
        ("order", r#""fifo""#, &["FIFO", " Fifo ", "Priority"][..]),
        (
            "growth",
            r#""threads_first""#,
            &["ThreadsFirst", "threads-first", "THREADS_FIRST"],
        ),
        (
            "rejection",
            r#""caller_runs""#,
            &["CallerRuns", "caller-runs\t"],
        ),
        ("thread_priority", r#""low""#, &["Low"]),
        ("spin", "true", &["True", "TRUE "]),
        ("queue", "64", &[" 64", "64\r\n"]),
        ("queue", r#""unbounded""#, &["Unbounded"]),
        ("max_threads", "8", &[" 8 "]),
        ("max_waiters", r#""unbounded""#, &[" UNBOUNDED"]),
        ("keep_alive", r#""never""#, &["Never "]),
        (
            "keep_alive",
            r#""90s""#,
            &[" 90s ", "90S", "1 Min 30 Sec", "90000MS"],
        ),
    ];
    for (field, clean, typed) in lines {
        let expected: Settings = toml::from_str(&format!("{field} = {clean}")).unwrap();
        for text in typed {
            assert_eq!(
                toml::from_str(&format!("{field} = {text:?}")),
                Ok(expected.clone())
            );
        }
    }
}

#[test]
fn a_wrong_wait_is_explained() {
    for message in [
        toml_error("rejection = { wait = 5 }"),
        json_error(r#"{ "rejection": { "wait": 5 } }"#),
    ] {
        assert!(message.contains("`rejection.wait` to be a duration"));
    }
    for message in [
        toml_error(r#"rejection = { wiat = "5s" }"#),
        toml_error(r#"rejection = { wait = "5s", then = "abort" }"#),
        json_error(r#"{ "rejection": { "wait": null } }"#),
        json_error(r#"{ "rejection": { "wait": "1s", "wait": "2s" } }"#),
    ] {
        assert!(
            message.contains(r#"`rejection` to be "abort""#),
            "{message}"
        );
    }
}

#[test]
fn a_misspelt_field_lists_the_known_ones() {
    for message in [
        toml_error("max_thread = 8"),
        json_error(r#"{ "max_thread": 8 }"#),
    ] {
        assert!(message.contains("unknown field `max_thread`"), "{message}");
        assert!(message.contains("`max_threads`, `keep_alive`"), "{message}");
    }
    assert!(json_error("[8]").contains("a table with any of core_threads"));
}

#[test]
fn a_repeated_field_is_an_error() {
    let json = json_error(r#"{ "queue": null, "queue": 2 }"#);
    assert!(json.contains("duplicate field `queue`"), "{json}");
    let toml = toml::from_str::<Settings>("queue = 1\nqueue = 2").unwrap_err();
    assert!(toml.to_string().contains("queue = 2"), "{toml}");
}

#[test]
fn a_toml_error_points_at_its_line() {
    for mistake in ["keep_alive = 30", "keepalive = '30s'"] {
        let error = toml::from_str::<Settings>(&format!("queue = 1\n{mistake}")).unwrap_err();
        assert!(error.to_string().contains("line 2"), "{error}");
    }
}

#[test]
fn environment_variables_are_read_through_the_config_crate() {
    let variables = [
        ("MAX_THREADS", "8"),
        ("QUEUE", "0"),
        ("SPIN", "false"),
        ("KEEP_ALIVE", "0"),
    ];
    let variables = variables.map(|(name, value)| (format!("POOL_{name}"), value.to_owned()));
    let source = config::Environment::with_prefix("POOL").source(Some(variables.into()));
    let read = config::Config::builder()
        .add_source(source)
        .build()
        .unwrap();
    let expected = "max_threads = 8\nqueue = 0\nspin = false\nkeep_alive = '0s'";
    assert_eq!(
        read.try_deserialize::<Settings>().unwrap(),
        toml::from_str(expected).unwrap()
    );
}

#[test]
fn settings_are_read_from_a_map_of_strings() {
    use serde::Deserialize;
    use serde::de::{IntoDeserializer, value::Error};

    let map = std::collections::HashMap::from([("max_threads", "8"), ("order", "adaptive")]);
    let read: Result<_, Error> = Settings::deserialize(map.into_deserializer());
    let expected = toml::from_str("max_threads = 8\norder = 'adaptive'").unwrap();
    assert_eq!(read, Ok(expected));
}

#[test]
fn an_error_shows_the_wrong_value_as_text() {
    for (text, shown) in [
        ("max_threads = -1", "value: -1, expected `max_threads`"),
        ("keep_alive = 1.5", "value: 1.5, expected `keep_alive`"),
        ("rejection.wait = 1.5", "1.5, expected `rejection.wait`"),
        (r#"order = "a\nb""#, r#"value: "a\nb", expected `order`"#),
    ] {
        let message = toml_error(text);
        assert!(message.contains(shown), "{message}");
    }
}

#[test]
fn files_of_version_1_open_whole() {
    type Files = std::collections::BTreeMap<String, Settings>;
    let toml_text = include_str!("data/settings-v1/settings.toml");
    let stored: Files = toml::from_str(toml_text).unwrap();
    let from_json: Files =
        serde_json::from_str(include_str!("data/settings-v1/settings.json")).unwrap();
    assert_eq!((stored.len(), &stored), (6, &from_json));
    for settings in stored.values() {
        let pool = Pool::builder().settings(settings).build().unwrap();
        assert_eq!(pool.settings(), *settings);
    }
    // Written again, only the one word that has a new name differs.
    let expected = toml_text.replace(r#"order = "priority""#, r#"order = "fifo""#);
    assert_eq!(toml::to_string(&stored).unwrap(), expected);
}
