//! Sizes and counts with Slurm's unit letters.

/// Reads plain digits, without the sign that `str::parse` allows.
pub fn parse_digits<N: std::str::FromStr>(text: &str) -> Option<N> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

/// Splits off a unit such as `G` or `gb`, as its power of 1024.
fn with_unit(text: &str) -> Option<(u64, Option<u32>)> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power = match unit.to_ascii_uppercase().as_bytes() {
        [] => None,
        [letter] | [letter, b'B'] => Some((1..).zip(b"KMGTP").find(|(_, known)| *known == letter)?.0),
        _ => return None,
    };
    Some((digits.parse().ok()?, power))
}

/// Reads `100`, `1500K` or `2GB` as MiB, rounded up.
pub fn parse_mebibytes(text: &str) -> Option<u64> {
    match with_unit(text)? {
        (number, None) => Some(number),
        (number, Some(1)) => Some(number.div_ceil(1024)),
        (number, Some(power)) => number.checked_mul(1024u64.pow(power - 2)),
    }
}

/// Reads a count such as `2` or `4T`, where `K` is 1024.
pub fn parse_count(text: &str) -> Option<u64> {
    let (number, power) = with_unit(text)?;
    number.checked_mul(1024u64.pow(power.unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_sizes() {
        for (text, size) in [("0", 0), ("100", 100), ("1k", 1), ("1500K", 2), ("500mb", 500), ("2GB", 2048)] {
            assert_eq!(parse_mebibytes(text), Some(size), "{text}");
        }
        for text in ["", "G", "1.5G", "1GiB", "-1", "+1", "1B", "99999999999999999T"] {
            assert_eq!(parse_mebibytes(text), None, "{text}");
        }
        assert_eq!(parse_count("4T"), Some(4 << 40));
    }

    proptest! {
        #[test]
        fn never_panics(text in "[0-9]{0,21}[KMGTPBé]{0,3}") {
            parse_mebibytes(&text);
            parse_count(&text);
        }
    }
}
