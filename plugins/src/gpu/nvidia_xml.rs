//! Mends the output of `nvidia-smi -q -x`, which is not always XML, so that a parser can read it.

use std::collections::HashSet;

use super::reading::program_name;

pub(super) fn mended(output: &str) -> String {
    without_stray_brackets(&with_plain_process_names(output))
}

/// A user can give a process any name, including one that breaks the XML or looks like a fault. So
/// each is cut down to its program, in characters that mean nothing to XML.
fn with_plain_process_names(xml: &str) -> String {
    let mut pieces = xml.split("<process_name>");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        // A name that holds the opening tag leaves a piece without the closing one.
        let Some((command_line, rest)) = piece.rsplit_once("</process_name>") else {
            continue;
        };
        let name = program_name(command_line).filter(|_| command_line != "N/A");
        let name = name.unwrap_or_default().replace(['<', '>', '&'], "?");
        plain += &format!("<process_name>{name}</process_name>{rest}");
    }
    plain
}

/// The tool does not escape its values. A `<` within one, as in `<Unknown Error>`, would end the
/// document for a parser, and so is replaced.
fn without_stray_brackets(xml: &str) -> String {
    let ends = xml.split("</").skip(1);
    let closed_names: HashSet<&str> = ends.filter_map(|end| end.split('>').next()).collect();

    let mut pieces = xml.split('<');
    let mut mended = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (tag, _) = piece.split_once('>').unwrap_or_default();
        let name = tag.split(' ').next().unwrap_or_default();
        // The root has no end in a document that breaks off.
        let is_tag = tag.starts_with(['/', '?', '!'])
            || tag.ends_with('/')
            || name == "nvidia_smi_log"
            || closed_names.contains(name);
        mended.push(if is_tag { '<' } else { '[' });
        mended.push_str(piece);
    }
    mended
}
