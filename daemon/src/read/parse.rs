//! The parts from which the sources build their byte parsers.
//!
//! Files that are read at every sample are parsed with these, and not with the procfs crate, which
//! costs three times the bare reads and refuses a whole file for one bad field. The functions take
//! any bytes, and give `None` for what they cannot read.

/// The kernel's `PID_MAX_LIMIT`. No machine has more threads than this.
const MAX_THREADS: u64 = 1 << 22;

/// The lines of `text`, without their line feeds. A final line feed is followed by an empty line.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
    let mut start = 0;
    ends.map(move |end| {
        let line = &text[start..end];
        start = end + 1;
        line
    })
}

/// The words of `line`, which any run of white space separates.
pub(crate) fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
}

/// What stands before and after the first `separator`, both trimmed.
pub(crate) fn split_once(line: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let index = memchr::memchr(separator, line)?;
    Some((line[..index].trim_ascii(), line[index + 1..].trim_ascii()))
}

/// Whether `wanted` occurs anywhere in `text`.
pub(crate) fn contains(text: &[u8], wanted: &str) -> bool {
    memchr::memmem::find(text, wanted.as_bytes()).is_some()
}

/// A whole number in decimal digits. A value of 2^63 or more is refused, since it is a negative
/// number that the kernel has printed as unsigned.
pub(crate) fn number(word: &[u8]) -> Option<u64> {
    if word.is_empty() {
        return None;
    }
    let mut value = 0_i64;
    for byte in word {
        if !byte.is_ascii_digit() {
            return None;
        }
        let digit = i64::from(byte - b'0');
        value = value.checked_mul(10)?.checked_add(digit)?;
    }
    Some(value as u64)
}

/// A whole number that fits 32 bits, as the id of a CPU, a user or a device does.
pub(crate) fn id(word: &[u8]) -> Option<u32> {
    number(word)?.try_into().ok()
}

/// The bytes in a number of KiB, which is what the kernel means by `kB`.
pub(crate) fn kib_as_bytes(word: &[u8]) -> Option<u64> {
    number(word)?.checked_mul(1024)
}

/// A number of threads. A count that no kernel can reach is refused.
pub(crate) fn thread_count(word: &[u8]) -> Option<u64> {
    number(word).filter(|count| *count <= MAX_THREADS)
}

/// A number that may have a fraction, and is finite and not negative.
pub(crate) fn decimal(word: &[u8]) -> Option<f64> {
    let value: f64 = str::from_utf8(word).ok()?.parse().ok()?;
    (value.is_finite() && value >= 0.0).then_some(value)
}

/// The number after `key`, in a file whose lines each hold a key and a number.
pub(crate) fn keyed_number(text: &[u8], key: &str) -> Option<u64> {
    for mut words in lines(text).map(words) {
        if words.next() == Some(key.as_bytes())
            && let Some(value) = words.next()
        {
            return number(value);
        }
    }
    None
}

/// `bytes` as a string. What is not UTF-8 becomes U+FFFD.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Sets `field` to `bytes`. It allocates only if the text differs from the last sample's.
pub(crate) fn set_text(field: &mut Option<String>, bytes: &[u8]) {
    if field.as_ref().is_none_or(|old| old.as_bytes() != bytes) {
        *field = Some(text(bytes));
    }
}

/// Overwrites a list in place, so that its items' allocations are used again. When this is dropped,
/// the items that it has not handed out are removed.
pub(crate) struct Refill<'a, T> {
    items: &'a mut Vec<T>,
    used: usize,
}

impl<'a, T: Default> Refill<'a, T> {
    pub(crate) fn new(items: &'a mut Vec<T>) -> Self {
        Self { items, used: 0 }
    }

    /// The next item. It may hold an earlier sample's values, so the caller must set every field.
    pub(crate) fn next_item(&mut self) -> &mut T {
        if self.used == self.items.len() {
            self.items.push(T::default());
        }
        self.used += 1;
        &mut self.items[self.used - 1]
    }

    /// Whether no item has been handed out.
    pub(crate) fn is_empty(&self) -> bool {
        self.used == 0
    }
}

impl<T> Drop for Refill<'_, T> {
    fn drop(&mut self) {
        self.items.truncate(self.used);
    }
}
