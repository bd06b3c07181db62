//! Turns a node set into its names.

use std::fmt::Write;

use rollcall_support::text::excerpt;

use super::name::{MAX_DIGITS, digit_count};

/// The most names that one list may expand to.
pub const MAX_NAMES: usize = 1_000_000;
/// A DNS name has 253 characters at most. This leaves room for a scheme, a user and a port.
const MAX_NAME_BYTES: usize = 400;

/// Why a node set was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NodesetError {
    /// A pattern breaks the syntax.
    #[error("'{pattern}': {cause}")]
    Malformed {
        /// The part of the list that is wrong.
        pattern: String,
        /// What is wrong with that part.
        cause: String,
    },
    /// This pattern takes the list past [`MAX_NAMES`].
    #[error("'{0}' makes the list longer than the limit of {MAX_NAMES} names")]
    TooMany(String),
}

/// What is wrong with one pattern.
#[derive(Debug, thiserror::Error)]
enum SyntaxError {
    #[error("a ']' has no '['")]
    UnopenedBracket,
    #[error("a '[' has no ']'")]
    UnclosedBracket,
    #[error("a name is longer than {MAX_NAME_BYTES} characters")]
    NameTooLong,
    #[error("'{0}' is not a number or a range such as 1-16 or 0-6/2")]
    NotARange(String),
    #[error("a number in brackets has more than {MAX_DIGITS} digits")]
    NumberTooLong,
    #[error("the step after '/' is at least 1")]
    NoStep,
    #[error("the range {first}-{last} runs backwards")]
    Backwards { first: String, last: String },
}

/// A list that has been parsed and is within the limits.
struct List<'a> {
    patterns: Vec<Pattern<'a>>,
    name_count: u64,
}

/// One part of a list, such as `rack[0-3]_blade[1,5-8]`.
type Pattern<'a> = Vec<Piece<'a>>;

enum Piece<'a> {
    Literal(&'a str),
    /// The ranges between one pair of brackets.
    Numbers(Vec<Range>),
}

struct Range {
    first: u64,
    last: u64,
    /// The distance from one number to the next, which is at least 1.
    step: u64,
    /// Numbers are padded with zeros to this many digits.
    width: usize,
}

/// How many names [`expand`] would give, without making them.
pub fn count(list: &str) -> Result<u64, NodesetError> {
    Ok(parse_list(list)?.name_count)
}

/// The names in a list whose parts are separated by commas or white space. They come in the list's
/// order, with any repeats.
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
    let list = parse_list(list)?;
    let mut names = Vec::with_capacity(list.name_count as usize);
    for pattern in list.patterns {
        push_names(&pattern, &mut String::new(), &mut names);
    }
    Ok(names)
}

/// Adds to `names` each name that starts with `name` and goes on as `pieces` say.
fn push_names(pieces: &[Piece<'_>], name: &mut String, names: &mut Vec<String>) {
    let start_length = name.len();
    match pieces {
        [] => names.push(name.clone()),
        [Piece::Literal(text), rest @ ..] => {
            name.push_str(text);
            push_names(rest, name, names);
        }
        [Piece::Numbers(ranges), rest @ ..] => {
            for range in ranges {
                let width = range.width;
                for number in (range.first..=range.last).step_by(range.step as usize) {
                    name.truncate(start_length);
                    let _ = write!(name, "{number:0width$}");
                    push_names(rest, name, names);
                }
            }
        }
    }
}

fn parse_list(text: &str) -> Result<List<'_>, NodesetError> {
    let mut in_brackets = false;
    let is_separator = |c: char| {
        match c {
            '[' => in_brackets = true,
            ']' => in_brackets = false,
            _ => {}
        }
        !in_brackets && (c == ',' || c.is_whitespace())
    };

    let mut list = List {
        patterns: Vec::new(),
        name_count: 0,
    };
    for part in text.split(is_separator).filter(|part| !part.is_empty()) {
        let pattern = parse_pattern(part).map_err(|error| NodesetError::Malformed {
            pattern: excerpt(part, 60),
            cause: error.to_string(),
        })?;
        let name_count = pattern
            .iter()
            .map(Piece::count)
            .fold(1, u64::saturating_mul);
        list.name_count = list.name_count.saturating_add(name_count);
        if list.name_count > MAX_NAMES as u64 {
            return Err(NodesetError::TooMany(excerpt(part, 60)));
        }
        list.patterns.push(pattern);
    }
    Ok(list)
}

fn parse_pattern(mut rest: &str) -> Result<Pattern<'_>, SyntaxError> {
    let mut pieces = Vec::new();
    while let Some(bracket) = rest.find(['[', ']']) {
        let Some(opened) = rest[bracket..].strip_prefix('[') else {
            return Err(SyntaxError::UnopenedBracket);
        };
        let Some((inside, after)) = opened.split_once(']') else {
            return Err(SyntaxError::UnclosedBracket);
        };
        let is_ipv6_address = inside.contains(':');
        if is_ipv6_address {
            pieces.push(Piece::Literal(&rest[..rest.len() - after.len()]));
        } else {
            let ranges: Result<Vec<Range>, _> = inside.split(',').map(parse_range).collect();
            pieces.push(Piece::Literal(&rest[..bracket]));
            pieces.push(Piece::Numbers(ranges?));
        }
        rest = after;
    }
    pieces.push(Piece::Literal(rest));

    let longest_name: usize = pieces.iter().map(Piece::max_bytes).sum();
    if longest_name > MAX_NAME_BYTES {
        return Err(SyntaxError::NameTooLong);
    }
    Ok(pieces)
}

/// Reads `7`, `01-16` or `0-6/2`.
fn parse_range(text: &str) -> Result<Range, SyntaxError> {
    let (bounds, step) = text.split_once('/').unwrap_or((text, "1"));
    let (first, last) = bounds.split_once('-').unwrap_or((bounds, bounds));
    let first = first.trim();
    let last = last.trim();
    let range = Range {
        first: parse_number(first, text)?,
        last: parse_number(last, text)?,
        step: parse_number(step.trim(), text)?,
        width: first.len(),
    };
    if range.step == 0 {
        return Err(SyntaxError::NoStep);
    }
    if range.first > range.last {
        return Err(SyntaxError::Backwards {
            first: first.into(),
            last: last.into(),
        });
    }
    Ok(range)
}

/// Reads one end of `range`.
fn parse_number(digits: &str, range: &str) -> Result<u64, SyntaxError> {
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(SyntaxError::NotARange(excerpt(range, 30)));
    }
    match digits.parse() {
        Ok(number) if digits.len() <= MAX_DIGITS => Ok(number),
        _ => Err(SyntaxError::NumberTooLong),
    }
}

impl Piece<'_> {
    /// How many texts the piece stands for.
    fn count(&self) -> u64 {
        match self {
            Self::Literal(_) => 1,
            Self::Numbers(ranges) => ranges
                .iter()
                .map(|range| (range.last - range.first) / range.step + 1)
                .fold(0, u64::saturating_add),
        }
    }

    /// The length of the longest of those texts.
    fn max_bytes(&self) -> usize {
        match self {
            Self::Literal(text) => text.len(),
            Self::Numbers(ranges) => ranges
                .iter()
                .map(|range| range.width.max(digit_count(range.last)))
                .max()
                .unwrap_or(0),
        }
    }
}
