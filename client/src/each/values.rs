//! The values of a sweep's tasks, which are made only as they are needed.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::ffi::OsStringExt;

use rollcall_support::text::decode;

/// The kernel's limit on one argument, without its final NUL.
pub(super) const MAX_VALUE_BYTES: usize = 131_071;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

type Rows = Box<dyn Iterator<Item = io::Result<Vec<OsString>>> + Send>;

/// A list with the values of each task.
pub struct Values {
    pub(super) rows: Rows,
    /// The number of tasks, if it is known beforehand.
    pub(super) count: Option<u64>,
    /// The number of each task's values, if it is known beforehand.
    pub(super) width: Option<usize>,
}

impl Values {
    /// A task for each combination of one value from each list. The last list changes fastest.
    pub fn combinations<L, V>(lists: impl IntoIterator<Item = L>) -> Self
    where
        L: IntoIterator<Item = V>,
        V: Into<OsString>,
    {
        let as_list = |list: L| list.into_iter().map(Into::into).collect();
        let lists: Vec<Vec<OsString>> = lists.into_iter().map(as_list).collect();
        let lengths = lists.iter().map(|list| list.len() as u64);
        let count = lengths.fold(1, u64::saturating_mul);
        Self {
            count: Some(count),
            width: Some(lists.len()),
            rows: Box::new((0..count).map(move |index| Ok(combination(&lists, index)))),
        }
    }

    /// A task for each item. The iterator runs on a thread of its own, a few hundred items ahead.
    pub fn rows(rows: impl Iterator<Item = Vec<OsString>> + Send + 'static) -> Self {
        Self {
            rows: Box::new(rows.map(Ok)),
            count: None,
            width: None,
        }
    }

    /// A task for each line of `input`, which may end as on Unix or as on Windows.
    pub fn lines(input: impl Read + Send + 'static) -> Self {
        Self::separated(input, b'\n')
    }

    /// A task for each part of `input` that a NUL ends, as `find -print0` writes them.
    pub fn nul_separated(input: impl Read + Send + 'static) -> Self {
        Self::separated(input, 0)
    }

    /// The values in a file that an editor may have saved: its lines, without the blank ones.
    #[doc(hidden)]
    pub fn in_file(content: &[u8]) -> Vec<OsString> {
        // Bytes of an unknown encoding may be the names of files, and must then stay as they are.
        let decoded;
        let mut content = content;
        if str::from_utf8(content).is_ok() || content.contains(&0) {
            decoded = decode(content);
            content = decoded.as_bytes();
        }
        let lines = content.split(|byte| b"\r\n".contains(byte));
        let lines = lines.filter(|line| !line.trim_ascii().is_empty());
        lines.map(|line| OsString::from_vec(line.into())).collect()
    }

    fn separated(input: impl Read + Send + 'static, separator: u8) -> Self {
        let mut input = BufReader::new(input);
        let mut is_first = true;
        let rows = std::iter::from_fn(move || {
            let value = read_value(&mut input, separator, std::mem::take(&mut is_first));
            value
                .map(|value| value.map(|value| vec![value]))
                .transpose()
        });
        Self {
            rows: Box::new(rows),
            count: None,
            width: Some(1),
        }
    }
}

impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Values")
            .field("count", &self.count)
            .finish_non_exhaustive()
    }
}

/// The combination with this index, whose digits are the positions in the lists.
fn combination(lists: &[Vec<OsString>], mut index: u64) -> Vec<OsString> {
    let mut values = Vec::with_capacity(lists.len());
    for list in lists.iter().rev() {
        let length = list.len() as u64;
        values.push(list[(index % length) as usize].clone());
        index /= length;
    }
    values.reverse();
    values
}

/// The next value, or `None` at the end. One that is too long is cut short a little past the limit.
fn read_value(
    input: &mut impl BufRead,
    separator: u8,
    is_first: bool,
) -> io::Result<Option<OsString>> {
    let mut value = Vec::new();
    let most_bytes = MAX_VALUE_BYTES + BYTE_ORDER_MARK.len() + "\r\n".len();
    if input
        .take(most_bytes as u64)
        .read_until(separator, &mut value)?
        == 0
    {
        return Ok(None);
    }
    value.pop_if(|byte| *byte == separator);
    if separator == b'\n' {
        value.pop_if(|byte| *byte == b'\r');
        if is_first && value.starts_with(BYTE_ORDER_MARK) {
            value.drain(..BYTE_ORDER_MARK.len());
        }
        if value.contains(&0) {
            let cause = "its line holds a NUL; give --null for the output of `find -print0`, and \
                         `:::: FILE` for a file in UTF-16";
            return Err(io::Error::new(ErrorKind::InvalidData, cause));
        }
    }
    Ok(Some(OsString::from_vec(value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(values: Values) -> Vec<String> {
        let rows = values.rows.map(|row| row.unwrap().join(" ".as_ref()));
        rows.map(|row| row.into_string().unwrap()).collect()
    }

    #[test]
    fn the_last_list_changes_fastest_and_an_empty_one_leaves_no_task() {
        let values = Values::combinations([vec!["a", "b"], vec!["1", "2", "3"]]);
        assert_eq!(joined(values), ["a 1", "a 2", "a 3", "b 1", "b 2", "b 3"]);
        assert!(joined(Values::combinations([vec!["a"], vec![]])).is_empty());
    }

    #[test]
    fn lines_lose_their_ends_and_nothing_else() {
        let input = "\u{feff}a\r\n b \n\n-c";
        assert_eq!(
            joined(Values::lines(input.as_bytes())),
            ["a", " b ", "", "-c"]
        );
        assert_eq!(
            joined(Values::nul_separated(&b"a\r\n\0b\0"[..])),
            ["a\r\n", "b"]
        );
    }

    #[test]
    fn a_file_reads_alike_however_it_was_saved() {
        let utf16: Vec<u8> = "\u{feff}a b\r\nc\r\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for content in [
            b"a b\nc",
            &b"\xef\xbb\xbfa b\r\n\r\nc\r\n \r\n"[..],
            b"a b\rc\r",
            &utf16,
        ] {
            assert_eq!(Values::in_file(content), ["a b", "c"]);
        }
        assert_eq!(
            Values::in_file(b"caf\xe9\r\n"),
            [OsString::from_vec(b"caf\xe9".into())]
        );
    }
}
