//! Reads Slurm's lists of generic resources.

/// The number of GPUs in a list such as `gpu:a100:2(IDX:0,3),gpu:v100:1(IDX:1),shard:8`.
pub(crate) fn gpu_count(list: &str) -> u32 {
    let mut total = 0_u32;
    for item in without_remarks(list).split(',') {
        let mut parts = item.trim().split(':');
        if parts.next() == Some("gpu") {
            let count = parts.next_back().and_then(|count| count.parse().ok());
            total = total.saturating_add(count.unwrap_or(0));
        }
    }
    total
}

/// Removes what stands in parentheses, which may hold commas and colons of its own.
fn without_remarks(list: &str) -> String {
    let mut pieces = list.split('(');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        text += piece.split_once(')').map_or("", |(_remark, rest)| rest);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_gpus_count_whatever_their_types_and_remarks() {
        for (list, count) in [
            ("gpu:4", 4),
            ("gpu:4(S:0-1)", 4),
            ("gpu:a100:2(IDX:0,3),gpu:v100:1(IDX:1),shard:8(2/4,6/4)", 3),
            ("gpu:(null):2(IDX:0-1)", 2),
            ("gpu:1g.10gb:7(S:0),gpumem:80G", 7),
            ("(null)", 0),
            ("", 0),
        ] {
            assert_eq!(gpu_count(list), count, "{list}");
        }
    }
}
