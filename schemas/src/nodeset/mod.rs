//! Slurm-style sets of host names: `n[01-16]`, `rack[0-3]_blade[1,5-8]`.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use rollcall_support::text::excerpt;

/// The most names that one list may expand to.
pub const MAX_NAMES: usize = 1_000_000;
/// A DNS name has 253 characters at most; this leaves room for a scheme, a user and a port.
const MAX_NAME_BYTES: usize = 400;
/// Longer numbers would not fit 64 bits. In a name they are just text.
const MAX_DIGITS: usize = 18;

/// Why a node set was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NodesetError {
    /// It breaks the syntax.
    #[error("'{pattern}': {cause}")]
    Malformed {
        /// The part of the list that is wrong.
        pattern: String,
        /// What is wrong with it.
        cause: String,
    },
    /// It is past [`MAX_NAMES`].
    #[error("'{0}' makes the list longer than the limit of {MAX_NAMES} names")]
    TooMany(String),
}

/// Whether `name` is a host name or an address, and so can be neither an option nor a second word.
pub fn is_host_name(name: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-:%".contains(&byte);
    (1..=253).contains(&name.len()) && !name.starts_with(['-', '.']) && name.bytes().all(plain)
}

enum Piece<'a> {
    Literal(&'a str),
    Numbers(Vec<Range>),
}

struct Range {
    first: u64,
    last: u64,
    width: usize,
}

/// The patterns of a list, and how many names they stand for.
fn patterns(list: &str) -> Result<(Vec<Vec<Piece<'_>>>, u64), NodesetError> {
    let mut in_brackets = false;
    let separates = |c: char| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        !in_brackets && (c == ',' || c.is_whitespace())
    };
    let mut patterns = Vec::new();
    let mut total = 0_u64;
    for pattern in list.split(separates).filter(|pattern| !pattern.is_empty()) {
        let pieces = parse(pattern).map_err(|cause| NodesetError::Malformed {
            pattern: excerpt(pattern, 60),
            cause,
        })?;
        total = total.saturating_add(pieces.iter().map(Piece::count).fold(1, u64::saturating_mul));
        if total > MAX_NAMES as u64 {
            return Err(NodesetError::TooMany(excerpt(pattern, 60)));
        }
        patterns.push(pieces);
    }
    Ok((patterns, total))
}

/// How many names [`expand`] would give, without making them.
pub fn count(list: &str) -> Result<u64, NodesetError> {
    patterns(list).map(|(_, total)| total)
}

/// The names in a list whose parts are separated by commas or white space, in order and with any repeats.
///
/// Brackets that hold a colon are an IPv6 address, and stay as they are.
///
/// ```
/// use rollcall_schemas::nodeset;
///
/// assert_eq!(nodeset::expand("n[08-10],login")?, ["n08", "n09", "n10", "login"]);
/// # Ok::<(), nodeset::NodesetError>(())
/// ```
pub fn expand(list: &str) -> Result<Vec<String>, NodesetError> {
    let (patterns, total) = patterns(list)?;
    let mut names = Vec::with_capacity(total as usize);
    for pieces in patterns {
        spell(&pieces, &mut String::new(), &mut names);
    }
    Ok(names)
}

impl Piece<'_> {
    fn count(&self) -> u64 {
        match self {
            Self::Literal(_) => 1,
            Self::Numbers(ranges) => ranges
                .iter()
                .map(|r| r.last - r.first + 1)
                .fold(0, u64::saturating_add),
        }
    }

    fn longest(&self) -> usize {
        match self {
            Self::Literal(text) => text.len(),
            Self::Numbers(ranges) => ranges
                .iter()
                .map(|r| r.width.max(digits(r.last)))
                .max()
                .unwrap_or(0),
        }
    }
}

fn digits(number: u64) -> usize {
    number.max(1).ilog10() as usize + 1
}

fn parse(mut rest: &str) -> Result<Vec<Piece<'_>>, String> {
    let mut pieces = Vec::new();
    while let Some(open) = rest.find(['[', ']']) {
        let Some((inside, after)) = rest[open..]
            .strip_prefix('[')
            .ok_or("a ']' has no '['")?
            .split_once(']')
        else {
            return Err("a '[' has no ']'".into());
        };
        if inside.contains(':') {
            pieces.push(Piece::Literal(&rest[..rest.len() - after.len()]));
        } else {
            pieces.push(Piece::Literal(&rest[..open]));
            pieces.push(Piece::Numbers(
                inside
                    .split(',')
                    .map(parse_range)
                    .collect::<Result<_, _>>()?,
            ));
        }
        rest = after;
    }
    pieces.push(Piece::Literal(rest));
    if pieces.iter().map(Piece::longest).sum::<usize>() > MAX_NAME_BYTES {
        return Err(format!("a name is longer than {MAX_NAME_BYTES} characters"));
    }
    Ok(pieces)
}

fn parse_range(text: &str) -> Result<Range, String> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let (low, high) = (low.trim(), high.trim());
    let number = |digits: &str| {
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(format!(
                "'{}' is not a number or a range such as 1-16",
                excerpt(text, 30)
            ));
        }
        let fits = digits
            .parse::<u64>()
            .ok()
            .filter(|_| digits.len() <= MAX_DIGITS);
        fits.ok_or_else(|| format!("a number in brackets has more than {MAX_DIGITS} digits"))
    };
    let (first, last) = (number(low)?, number(high)?);
    if first > last {
        return Err(format!("the range {low}-{high} runs backwards"));
    }
    Ok(Range {
        first,
        last,
        width: low.len(),
    })
}

fn spell(pieces: &[Piece<'_>], name: &mut String, names: &mut Vec<String>) {
    let length = name.len();
    match pieces {
        [] => names.push(name.clone()),
        [Piece::Literal(text), rest @ ..] => {
            name.push_str(text);
            spell(rest, name, names);
        }
        [Piece::Numbers(ranges), rest @ ..] => {
            for &Range { first, last, width } in ranges {
                for number in first..=last {
                    name.truncate(length);
                    let _ = write!(name, "{number:0width$}");
                    spell(rest, name, names);
                }
            }
        }
    }
}

/// A short list that [`expand`]s to these names, each once. Names are folded on their last number.
///
/// ```
/// use rollcall_schemas::nodeset;
///
/// assert_eq!(nodeset::fold(["n3", "login", "n1", "n2", "n7"]), "n[1-3,7],login");
/// ```
pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    fold_where(names, |_| true)
}

/// As [`fold`], but only numbers that end a name become ranges. Slurm 22.05 reads nothing after a bracket.
pub fn fold_for_slurm<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    fold_where(names, str::is_empty)
}

fn fold_where<'a>(
    names: impl IntoIterator<Item = &'a str>,
    may_follow: fn(&str) -> bool,
) -> String {
    let mut seen = HashSet::new();
    let mut groups: Vec<(&str, Vec<&str>, &str)> = Vec::new();
    let mut places = HashMap::new();
    for name in names.into_iter().filter(|name| seen.insert(*name)) {
        let Some((prefix, number, suffix)) =
            split_at_last_number(name).filter(|(.., suffix)| may_follow(suffix))
        else {
            groups.push((name, Vec::new(), ""));
            continue;
        };
        let place = *places.entry((prefix, suffix)).or_insert_with(|| {
            groups.push((prefix, Vec::new(), suffix));
            groups.len() - 1
        });
        groups[place].1.push(number);
    }
    let folded = groups
        .into_iter()
        .map(|(prefix, numbers, suffix)| match numbers[..] {
            [] | [_] => [prefix, &numbers.concat(), suffix].concat(),
            _ => format!("{prefix}[{}]{suffix}", fold_numbers(numbers)),
        });
    folded.collect::<Vec<_>>().join(",")
}

fn split_at_last_number(name: &str) -> Option<(&str, &str, &str)> {
    let end = name.rfind(|c: char| c.is_ascii_digit())? + 1;
    let start = name[..end]
        .trim_end_matches(|c: char| c.is_ascii_digit())
        .len();
    let foldable = end - start <= MAX_DIGITS && !name.contains(':');
    foldable.then(|| (&name[..start], &name[start..end], &name[end..]))
}

fn fold_numbers(mut numbers: Vec<&str>) -> String {
    numbers.sort_unstable_by_key(|number| (number.len(), *number));
    let value = |number: &str| number.parse::<u64>().unwrap_or_default();
    let mut runs: Vec<(&str, &str)> = Vec::new();
    for number in numbers {
        match runs.last_mut() {
            // A run's first number fixes its width, so 09 may be followed by 10, but 9 not by 010.
            Some((first, last))
                if value(number) == value(last) + 1
                    && number.len() == first.len().max(digits(value(number))) =>
            {
                *last = number;
            }
            _ => runs.push((number, number)),
        }
    }
    let spell = |(first, last): (&str, &str)| {
        if first == last {
            first.into()
        } else {
            format!("{first}-{last}")
        }
    };
    runs.into_iter().map(spell).collect::<Vec<_>>().join(",")
}

/// Folds the names that share a key into one node set each, in the order in which the keys first appear.
#[doc(hidden)]
pub fn fold_by<'a, K: std::hash::Hash + Eq + Clone>(
    named: impl Iterator<Item = (&'a str, K)>,
) -> Vec<(String, K)> {
    let (mut groups, mut places) = (Vec::<(Vec<&str>, K)>::new(), HashMap::new());
    for (name, key) in named {
        let place = *places.entry(key.clone()).or_insert(groups.len());
        match groups.get_mut(place) {
            Some((names, _)) => names.push(name),
            None => groups.push((vec![name], key)),
        }
    }
    groups
        .into_iter()
        .map(|(names, key)| (fold(names), key))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_ranges_multiply_and_zeros_fix_the_width() {
        assert_eq!(
            expand("r[0-1]b[09-10]").unwrap(),
            ["r0b09", "r0b10", "r1b09", "r1b10"]
        );
        assert_eq!(
            expand("lx[15, 9-10] a,,b\n").unwrap(),
            ["lx15", "lx9", "lx10", "a", "b"]
        );
    }

    #[test]
    fn an_ipv6_address_is_not_a_range() {
        assert_eq!(
            expand("[::1]:[7001-7002]").unwrap(),
            ["[::1]:7001", "[::1]:7002"]
        );
        assert_eq!(fold(["::1", "::2"]), "::1,::2");
    }

    #[test]
    fn a_huge_set_is_refused_before_it_is_expanded() {
        for list in [
            "host[1-99999999999]",
            "a[1-1000]b[1-1000]c[1-1000]",
            "a[1-600000],b[1-600000]",
        ] {
            assert!(
                matches!(expand(list), Err(NodesetError::TooMany(_))),
                "{list}"
            );
        }
        assert!(
            expand(&"[1]".repeat(100_000))
                .unwrap_err()
                .to_string()
                .contains("longer than 400")
        );
    }

    #[test]
    fn a_malformed_set_names_its_fault() {
        let message = |list| expand(list).unwrap_err().to_string();
        assert_eq!(
            message("ok,n[3-1]"),
            "'n[3-1]': the range 3-1 runs backwards"
        );
        assert_eq!(message("n[1-3"), "'n[1-3': a '[' has no ']'");
        assert_eq!(message("n1]"), "'n1]': a ']' has no '['");
        assert!(message("n[a-c]").contains("'a-c' is not a number"));
        assert!(message("n[]").contains("is not a number"));
    }

    #[test]
    fn folding_keeps_widths_and_long_numbers() {
        assert_eq!(fold(["a001", "a2"]), "a[2,001]");
        assert_eq!(
            fold(["n08", "n09", "n10", "n11.ib", "n12.ib"]),
            "n[08-10],n[11-12].ib"
        );
        assert_eq!(fold(["n9", "n10", "n9"]), "n[9-10]");
        let long = ["x1234567890123456789012345", "x1234567890123456789012346"];
        assert_eq!(fold(long), long.join(","));
    }
}
