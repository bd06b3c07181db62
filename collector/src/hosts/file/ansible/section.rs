//! The headings of an inventory, such as `[web]` or `[web:vars]`.

use crate::hosts::groups::without_comment;

const MAX_GROUP_NAME_BYTES: usize = 255;

pub(super) struct Section {
    /// The group's name as it is written.
    pub(super) group: String,
    pub(super) kind: SectionKind,
}

#[derive(PartialEq)]
pub(super) enum SectionKind {
    Hosts,
    Variables,
    Children,
}

impl Section {
    pub(super) fn parse(line: &str) -> Option<Self> {
        let inside = without_comment(line).strip_prefix('[')?.strip_suffix(']')?;
        let inside = inside.replace(char::is_whitespace, "");
        let (group, kind) = inside.split_once(':').unwrap_or((&inside, "hosts"));
        let kind = match &*kind.to_lowercase() {
            "hosts" => SectionKind::Hosts,
            "vars" => SectionKind::Variables,
            "children" => SectionKind::Children,
            _ => return None,
        };
        let is_name_character = |c: char| c.is_alphanumeric() || "-_.".contains(c);
        let is_name = (1..=MAX_GROUP_NAME_BYTES).contains(&group.len())
            && group.chars().all(is_name_character);
        is_name.then(|| Self {
            group: group.into(),
            kind,
        })
    }
}
