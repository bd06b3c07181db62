//! Slurm-style sets of host names: `n[01-16]`, `rack[0-3]_blade[1,5-8]`.

mod expand;
mod fold;
mod name;

pub use expand::{MAX_NAMES, NodesetError, count, expand};
pub use fold::{fold, fold_by, fold_for_slurm};
pub use name::is_host_name;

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
    fn a_range_may_have_a_step() {
        assert_eq!(expand("n[0-6/2]").unwrap(), ["n0", "n2", "n4", "n6"]);
        assert_eq!(expand("n[08-13/4,1]").unwrap(), ["n08", "n12", "n1"]);
        assert_eq!(count("n[1-9000000/10]"), Ok(900_000));
        for wrong in ["n[0-6/0]", "n[0-6/]", "n[0-6/x]", "n[0-6/2/2]"] {
            assert!(expand(wrong).is_err(), "{wrong}");
        }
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
        let long_name = expand(&"[1]".repeat(100_000)).unwrap_err();
        assert!(long_name.to_string().contains("longer than 400"));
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
