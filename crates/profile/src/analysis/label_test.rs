//! A condition on labels, such as `kind=2` or `size>4096`.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::fmt;
use std::str::FromStr;

use crate::text::parse_duration;
use crate::{LabelValue, Labels};

/// Each with the orders that pass it. The longer signs come first.
const OPERATORS: [(&str, &[Ordering]); 7] = [
    ("!=", &[Less, Greater]),
    ("<=", &[Less, Equal]),
    (">=", &[Equal, Greater]),
    ("==", &[Equal]),
    ("=", &[Equal]),
    ("<", &[Less]),
    (">", &[Greater]),
];

/// Twice the longest string that a probe reads.
const LONGEST: usize = 8 << 10;

#[derive(Clone, Debug)]
pub struct LabelTest {
    pub key: String,
    sign: &'static str,
    passing: &'static [Ordering],
    text: String,
    number: Option<Number>,
    nanoseconds: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
enum Number {
    Whole(i128),
    Real(f64),
}

impl Number {
    fn parse(text: &str) -> Option<Self> {
        let whole = match text.strip_prefix("0x") {
            Some(digits) => i128::from_str_radix(digits, 16),
            None => text.parse(),
        };
        let real = || text.parse().ok().filter(|it: &f64| it.is_finite()).map(Self::Real);
        whole.ok().map(Self::Whole).or_else(real)
    }

    fn compare(self, other: Self) -> Option<Ordering> {
        let real = |number| match number {
            Self::Whole(whole) => whole as f64,
            Self::Real(real) => real,
        };
        match (self, other) {
            (Self::Whole(a), Self::Whole(b)) => Some(a.cmp(&b)),
            _ => real(self).partial_cmp(&real(other)),
        }
    }
}

impl FromStr for LabelTest {
    type Err = &'static str;

    fn from_str(test: &str) -> Result<Self, Self::Err> {
        if test.len() > LONGEST {
            return Err("it is over 8 KiB long; shorten it");
        }
        // A key may be `a->b`.
        let starts = test.char_indices().map(|(at, _)| at);
        let mut places =
            starts.filter(|&at| !(test[..at].ends_with('-') && test[at..].starts_with('>')));
        let found = places.find_map(|at| {
            Some((at, *OPERATORS.iter().find(|(sign, _)| test[at..].starts_with(sign))?))
        });
        let (at, (sign, passing)) = found
            .filter(|&(at, _)| !test[..at].trim().is_empty())
            .ok_or("write it as kind=2, user!=web or 'size>4096'")?;
        let text = test[at + sign.len()..].trim();
        let quoted = text.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
        let (number, nanoseconds) = (Number::parse(text), parse_duration(text).ok());
        if sign.starts_with(['<', '>']) && number.is_none() && nanoseconds.is_none() {
            return Err("only numbers and times can be compared by size");
        }
        let (key, text) = (test[..at].trim().into(), quoted.unwrap_or(text).into());
        Ok(Self { key, sign, passing, text, number, nanoseconds })
    }
}

impl fmt::Display for LabelTest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}{}", self.key, self.sign, self.text)
    }
}

impl LabelTest {
    /// Of several values under its key, one must pass; for `!=`, all must.
    pub fn holds_for(&self, labels: &Labels) -> bool {
        let values = || labels.iter().filter(|(key, _)| *key == self.key).map(|(_, value)| value);
        values().any(|value| self.passes(value))
            && (self.sign != "!=" || values().all(|value| self.passes(value)))
    }

    /// A value that is not known passes only the test that names it as such.
    pub fn passes(&self, value: &LabelValue) -> bool {
        let by_number = |number: Number| number.compare(self.number?);
        let order = match (value, value.nanoseconds().zip(self.nanoseconds)) {
            (LabelValue::Text(text), _) if *text == self.text => Some(Equal),
            _ if !value.is_known() => return false,
            (_, Some((found, wanted))) => Some(found.cmp(&wanted)),
            (&LabelValue::Number(number, _), _) => by_number(Number::Whole(number.into())),
            // Pointers and floats are texts, but "007" is not 7, nor is version 1.10 1.1.
            (LabelValue::Text(text), _) => {
                let is_whole =
                    text.ends_with(".0") && matches!(self.number, Some(Number::Whole(_)));
                let is_numeric =
                    self.sign.starts_with(['<', '>']) || text.starts_with("0x") || is_whole;
                Number::parse(text).filter(|_| is_numeric).and_then(by_number)
            }
        };
        order.map_or(self.sign == "!=", |order| self.passing.contains(&order))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::labels_of_call;

    #[test]
    fn numbers_times_and_texts_are_each_compared_in_their_own_way() {
        let number = |key: &str, number| (key.into(), LabelValue::Number(number, String::new()));
        let text = |key: &str, text: &str| (key.into(), LabelValue::Text(text.into()));
        let texts = [("user", "007"), ("p", "0x10"), ("x", "2.5"), ("id", LabelValue::OTHER)];
        let texts = texts.into_iter().chain([("y", "3.0"), ("old", "1.1"), ("new", "1.10")]);
        let labels: Labels = [number("r->size", 4096), number("kind", 1), number("kind", 2)]
            .into_iter()
            .chain(texts.map(|(key, value)| text(key, value)))
            .chain(labels_of_call("f", 2_000_000))
            .collect();
        let holds = |test: &&str| test.parse::<LabelTest>().unwrap().holds_for(&labels);
        let true_ones = [
            "r->size>=4096",
            "r->size = 0x1000",
            "kind=2",
            "kind!=3",
            "user=007",
            "user=\"007\"",
            "user!=web",
            "p=16",
            "x>2",
            "x=2.5",
            "y=3",
            "old!=1.10",
            "new!=1.1",
            "f.duration>1ms",
            "id=(other)",
            "probe==f",
        ];
        let false_ones =
            ["r->size>4096", "kind!=2", "user=7", "absent!=1", "f.duration<250us", "id!=5", "id>0"];
        assert_eq!(true_ones.into_iter().find(|test| !holds(test)), None);
        assert_eq!(false_ones.into_iter().find(holds), None);
        assert!(["kind", "=2", "user>web"].iter().all(|it| it.parse::<LabelTest>().is_err()));
    }
}
