//! JSON, which also carries the reasons.

use std::io::{self, Write};

use rollcall_schemas::{Layout, write_json};
use serde::Serialize;

use crate::placement::{Assignment, NoFit, Placement};
use crate::rejection::Rejection;

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    pretty(placement, out)
}

pub(super) fn write_refusal(no_fit: &NoFit, out: &mut dyn Write) -> io::Result<()> {
    #[derive(Serialize)]
    struct Refusal<'a> {
        nodes: [Assignment; 0],
        rejected: &'a [Rejection],
        spare: [Rejection; 0],
        error: Error,
    }
    #[derive(Serialize)]
    struct Error {
        code: &'static str,
        message: String,
    }
    let error = Error { code: no_fit.code(), message: no_fit.to_string() };
    pretty(&Refusal { nodes: [], rejected: &no_fit.rejected, spare: [], error }, out)
}

fn pretty(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let mut text = Vec::new();
    write_json(value, Layout::Indented, &mut text)?;
    out.write_all(&text)
}
