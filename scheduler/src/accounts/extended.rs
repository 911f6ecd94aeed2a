//! Division as x87's `long double` does it. Slurm ranks by such quotients, so its rounding decides which levels tie.

/// A number that is not negative. The order of the fields is that of the values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Extended {
    exponent: i32,
    /// Its top bit is set.
    mantissa: u64,
}

impl Extended {
    pub const ZERO: Self = Self { exponent: i32::MIN, mantissa: 0 };
    pub const INFINITY: Self = Self { exponent: i32::MAX, mantissa: 1 << 63 };

    /// `whole` times 2 to the `exponent`, to the nearest and then to even.
    fn rounded(whole: u128, exponent: i32) -> Self {
        if whole == 0 {
            return Self::ZERO;
        }
        let shift = whole.leading_zeros();
        let (high, low) = (((whole << shift) >> 64) as u64, (whole << shift) as u64);
        let is_up = low > 1 << 63 || (low == 1 << 63 && high % 2 == 1);
        let exponent = exponent + 64 - shift as i32;
        match high.checked_add(is_up.into()) {
            Some(mantissa) => Self { exponent, mantissa },
            None => Self { exponent: exponent + 1, mantissa: 1 << 63 },
        }
    }

    pub fn whole(number: u128) -> Self {
        Self::rounded(number, 0)
    }

    /// Exact for a fraction no smaller than 2 to the -64.
    pub fn fraction(number: f64) -> Self {
        Self::rounded((number * 2f64.powi(120)) as u128, -120)
    }

    /// Zero over anything is zero.
    pub fn over(self, other: Self) -> Self {
        if self == Self::ZERO || other == Self::ZERO {
            return if self == Self::ZERO { self } else { Self::INFINITY };
        }
        let (above, below) = (u128::from(self.mantissa) << 64, u128::from(other.mantissa));
        let rest = (above % below) << 8;
        // Eight bits more, and one that says whether any others follow.
        let quotient = ((above / below) << 9) | ((rest / below) << 1) | u128::from(!rest.is_multiple_of(below));
        Self::rounded(quotient, self.exponent - other.exponent - 73)
    }
}

impl From<Extended> for f64 {
    fn from(number: Extended) -> Self {
        number.mantissa as f64 * 2f64.powi(number.exponent)
    }
}
