//! A document as Prometheus's metrics.
//!
//! Figures are in base units. Rates are left to Prometheus, which gets the counters.

mod answers;
mod kernel;
mod series;

use rollcall_schemas::model::{Document, Unavailable};
use rollcall_schemas::{Section, Sections};
use rollcall_support::exposition::Exposition;

use self::series::INFO;

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The sections that the metrics are made from.
pub(super) const SECTIONS: Sections = Sections::DEFAULT.without(Sections::of(&[
    Section::Identity,
    Section::Time,
    Section::Cpuinfo,
    Section::Version,
    Section::Uptime,
]));

pub(super) fn render(document: &Document) -> String {
    let mut out = Exposition::default();
    let mut family = out.family("build_info", "The version of the daemon.");
    family.sample(&[("version", Some(env!("CARGO_PKG_VERSION")))], INFO);

    let mut gaps: Vec<&Unavailable> = Vec::new();
    if let Some(status) = &document.status {
        answers::status(&mut out, status);
        gaps.extend(&status.unavailable);
    }
    if let Some(capability) = &document.capability {
        answers::capability(&mut out, capability);
        gaps.extend(&capability.unavailable);
    }
    if let Some(availability) = &document.availability {
        answers::availability(&mut out, availability);
        gaps.extend(&availability.unavailable);
    }
    if let Some(proc) = &document.proc {
        kernel::proc(&mut out, proc);
    }

    let mut family = out.family("source_unavailable", "A source that did not deliver.");
    for gap in gaps {
        let code = gap.code.map(|code| code.as_str());
        family.sample(&[("source", gap.source.as_deref()), ("code", code)], INFO);
    }
    out.into_text()
}
