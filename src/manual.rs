//! The manual: one page for each topic, from the `docs` directory.
//!
//! Start with [`concepts`] or [`from_spawn_blocking`], and then read [`sizing`]. Before you go to production, read
//! [`shutdown`] and [`operating`].

// To add a page, add a line to the list at the end of this file.
//
// A page links to another as `[text][sizing.md]`, and ends with the line `[sizing.md]: sizing.md`,
// which is what a git host follows. Markdown uses the first definition of a label, so the ones
// that `links!` puts in front of each page send rustdoc to a module instead. Links to example
// files work in the same way. Doctests get the bare page, so that their line numbers are right.

macro_rules! manual {
    (
        pages { $($page:ident: $file:literal $(needs $feature:literal)? $(shows $svg:literal)*,)* }
        examples { $($example:ident: $source:literal,)* }
    ) => {
        #[cfg(not(doctest))]
        macro_rules! links {
            () => {
                concat!(
                    $("[", $file, "]: crate::manual::", stringify!($page), "\n",)*
                    $("[", $source, "]: crate::manual::examples::", stringify!($example), "\n",)*
                )
            };
        }

        $(
            $(#[cfg(any(not(doctest), feature = $feature))])?
            #[cfg_attr(not(doctest), doc = links!())]
            #[doc = include_str!(concat!("../docs/", $file))]
            $(#[cfg_attr(not(doctest), doc = picture!($svg))])*
            pub mod $page {}
        )*

        /// The source of the examples that the manual links to.
        #[cfg(not(doctest))]
        pub mod examples {
            $(
                #[doc = concat!("`", $source, "`\n\n````rust,ignore")]
                #[doc = concat!(include_str!(concat!("../", $source)), "````")]
                pub mod $example {}
            )*
        }
    };
}

/// rustdoc copies no image files. So this appends the SVG to the page, and a script moves it to
/// where the page shows that file. The SVG must have no blank line, which would end the HTML.
#[cfg(not(doctest))]
macro_rules! picture {
    ($svg:literal) => {
        concat!(
            "\n<div style='overflow-x: auto'>\n",
            include_str!(concat!("../docs/", $svg)),
            "</div><script>document.querySelector('img[src=\"",
            $svg,
            "\"]').replaceWith(document.currentScript.previousElementSibling)</script>\n",
        )
    };
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}

// `needs` names the feature that a page's snippets need, and `shows` a picture on the page.
manual! {
    pages {
        batching: "batching.md",
        blocking_io: "blocking-io.md",
        cancellation: "cancellation.md",
        concepts: "concepts.md",
        database: "database.md",
        fork_join: "fork-join.md" needs "rayon",
        from_java: "from-java.md",
        from_spawn_blocking: "from-spawn-blocking.md",
        guarantees: "guarantees.md",
        internals: "internals.md",
        operating: "operating.md" needs "serde",
        performance: "performance.md" shows "hashing.svg" shows "callers.svg" shows "connections.svg" shows "peers.svg",
        recipes: "recipes.md",
        scheduling: "scheduling.md",
        sharing: "sharing.md" shows "sharing.svg",
        shutdown: "shutdown.md",
        sizing: "sizing.md" shows "sizing-over-time.svg" shows "overload.svg",
        testing: "testing.md",
        tower_and_streams: "tower-and-streams.md" needs "tower",
    }
    examples {
        acceptor: "examples/acceptor.rs",
        checksum: "examples/checksum.rs",
        fork_join: "examples/fork_join.rs",
        gzip: "examples/gzip/files.rs",
        scheduled: "examples/scheduled.rs",
        service_events: "examples/service/events.rs",
        service_export: "examples/service/export.rs",
        service_tenant: "examples/service/tenant.rs",
        service_transfer: "examples/service/transfer.rs",
    }
}
