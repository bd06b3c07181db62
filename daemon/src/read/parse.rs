//! Pieces of the byte parsers. They take any bytes, and what they cannot read is `None`.

pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', text)
        .chain([text.len()])
        .map(move |end| {
            let line = &text[start.min(end)..end];
            start = end + 1;
            line
        })
}

pub(crate) fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
}

/// What stands before and after the first `separator`, trimmed.
pub(crate) fn split_once(line: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let place = memchr::memchr(separator, line)?;
    Some((line[..place].trim_ascii(), line[place + 1..].trim_ascii()))
}

/// A decimal count. One of 2^63 or more is a negative number that the kernel printed as unsigned.
pub(crate) fn number(word: &[u8]) -> Option<u64> {
    let mut value = 0_i64;
    for byte in word {
        let digit = byte.checked_sub(b'0').filter(|digit| *digit < 10)?;
        value = value.checked_mul(10)?.checked_add(digit.into())?;
    }
    (!word.is_empty()).then_some(value as u64)
}

/// A number of threads, which cannot pass the kernel's largest process id.
pub(crate) fn thread_count(word: &[u8]) -> Option<u64> {
    number(word).filter(|count| *count <= 1 << 22)
}

/// A number with a fraction, never negative.
pub(crate) fn decimal(word: &[u8]) -> Option<f64> {
    str::from_utf8(word)
        .ok()?
        .parse()
        .ok()
        .filter(|value: &f64| value.is_finite() && *value >= 0.0)
}

/// The number after `key` in a file of `key number` lines.
pub(crate) fn keyed_number(text: &[u8], key: &str) -> Option<u64> {
    lines(text)
        .map(words)
        .find_map(|mut words| {
            words
                .next()
                .filter(|w| *w == key.as_bytes())
                .and(words.next())
        })
        .and_then(number)
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Sets a name that is most often the same as last time, without allocating then.
pub(crate) fn set_text(field: &mut Option<String>, bytes: &[u8]) {
    if field.as_ref().is_none_or(|old| old.as_bytes() != bytes) {
        *field = Some(text(bytes));
    }
}

/// Overwrites a list in place, so that its items' allocations are used again. Dropping it ends the list.
pub(crate) struct Refill<'a, T> {
    items: &'a mut Vec<T>,
    used: usize,
}

impl<'a, T: Default> Refill<'a, T> {
    pub(crate) fn new(items: &'a mut Vec<T>) -> Self {
        Self { items, used: 0 }
    }

    /// The next item, which still holds what it held before.
    pub(crate) fn item(&mut self) -> &mut T {
        if self.used == self.items.len() {
            self.items.push(T::default());
        }
        self.used += 1;
        &mut self.items[self.used - 1]
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.used == 0
    }
}

impl<T> Drop for Refill<'_, T> {
    fn drop(&mut self) {
        self.items.truncate(self.used);
    }
}
