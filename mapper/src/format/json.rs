//! JSON, which also carries the reasons.

use std::io::{self, Write};

use rollcall_schemas::{Layout, write_json};
use serde::Serialize;

use crate::placement::{NoFit, Placement};

pub(super) fn write(placement: &Placement, out: &mut dyn Write) -> io::Result<()> {
    write_indented(placement, out)
}

pub(super) fn write_refusal(no_fit: &NoFit, out: &mut dyn Write) -> io::Result<()> {
    write_indented(no_fit, out)
}

fn write_indented(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let mut text = Vec::new();
    write_json(value, Layout::Indented, &mut text)?;
    out.write_all(&text)
}
