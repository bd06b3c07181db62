//! The rules for one host name, and for the numbers in it.

/// Longer numbers might not fit 64 bits. In a name, such a number counts as plain text.
pub(super) const MAX_DIGITS: usize = 18;

/// The longest name that DNS allows.
const MAX_HOST_NAME_BYTES: usize = 253;

/// Whether `name` is a host name or an address. On a command line, such a name can be taken neither
/// for an option nor for two words.
pub fn is_host_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-:%".contains(&byte);
    (1..=MAX_HOST_NAME_BYTES).contains(&name.len())
        && !name.starts_with(['-', '.'])
        && name.bytes().all(is_plain)
}

/// How many decimal digits `number` has, without leading zeros.
pub(super) fn digit_count(number: u64) -> usize {
    number.max(1).ilog10() as usize + 1
}
