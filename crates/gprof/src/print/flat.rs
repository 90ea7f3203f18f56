//! The flat profile.

use std::cmp::Reverse;
use std::io;

use arcprof_profile::text::printable;

use super::Printer;
use crate::prefetch::upcoming;
use crate::rows::row::first_bytes;

const EXPLANATION: &str = include_str!("flat.txt");

/// Each with what a value is multiplied by.
const PREFIXES: [(char, f64); 10] = [
    ('T', 1e-12),
    ('G', 1e-9),
    ('M', 1e-6),
    ('K', 1e-3),
    (' ', 1.0),
    ('m', 1e3),
    ('u', 1e6),
    ('n', 1e9),
    ('p', 1e12),
    ('f', 1e15),
];

/// `value` to six digits, as `%g` writes it.
fn general(value: f64) -> String {
    let scientific = format!("{value:.5e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    let trim = |number: &str| number.trim_end_matches('0').trim_end_matches('.').to_owned();
    match exponent.parse::<i32>().unwrap_or(0) {
        exponent @ ..-4 => format!("{}e-{:02}", trim(digits), -exponent),
        exponent => trim(&format!("{value:.*}", (5 - exponent).max(1) as usize)),
    }
}

impl Printer<'_> {
    pub(super) fn flat_profile(&mut self) -> io::Result<()> {
        let (options, rate) = (self.options, self.report.scale.rate);
        let all: f64 = self.graph.nodes[..self.graph.rows()].iter().map(|node| node.own).sum();
        let (prefix, factor) = self.per_call_prefix();
        self.begin_section();
        self.flat_heading(all, prefix);

        let listed = self
            .visible()
            .filter(|(_, row, node)| self.is_listed(node) && options.flat.has(self.rows, row));
        let mut listed: Vec<_> = listed
            .map(|(position, row, node)| {
                (
                    Reverse((node.own.to_bits(), node.calls)),
                    (first_bytes(&row.name), row.name.as_str()),
                    position,
                )
            })
            .collect();
        listed.sort_unstable();
        let mut cumulative = 0.0;
        for (line, &(.., position)) in listed.iter().enumerate() {
            self.prefetch_rows(upcoming(&listed, line).map(|later| Some(later?.2)));
            let node = &self.graph.nodes[position];
            cumulative += node.own;
            let share = if all > 0.0 { 100.0 * node.own / all } else { 0.0 };
            let page = match options.traditional {
                true => self.page.fixed(share, 5, 1).spaces(1).fixed(cumulative / rate, 10, 2),
                false => self.page.fixed(share, 6, 2).spaces(1).fixed(cumulative / rate, 9, 2),
            };
            page.spaces(1).fixed(node.own / rate, 8, 2);
            if node.calls > 0 {
                let per_call = |samples: f64| factor * samples / rate / node.calls as f64;
                page.spaces(1).right(node.calls, 8).spaces(1).fixed(per_call(node.own), 8, 2);
                page.spaces(1).fixed(per_call(node.own + node.children), 8, 2).spaces(2);
            } else {
                page.spaces(29);
            }
            if options.traditional {
                self.cite(position)?;
            } else {
                let name = self.name(&self.rows.all[position]);
                self.page.text(&name).end_line()?;
            }
        }
        if !options.brief && !options.traditional {
            self.page.text(EXPLANATION);
        }
        Ok(())
    }

    /// The prefix that puts the largest time for a call between 1 and 1,000.
    fn per_call_prefix(&self) -> (char, f64) {
        let called = self.visible().map(|(.., node)| node).filter(|node| node.calls > 0);
        let largest =
            called.map(|node| (node.own + node.children) / node.calls as f64).fold(0.0, f64::max);
        let largest = largest / self.report.scale.rate;
        let fits = |&(prefix, factor): &(char, f64)| match self.options.traditional {
            true => prefix == 'm',
            false => largest == 0.0 || largest * factor >= 1.0,
        };
        PREFIXES.into_iter().find(fits).unwrap_or(('a', 1e18))
    }

    fn flat_heading(&mut self, all: f64, prefix: char) {
        let (options, scale) = (self.options, &self.report.scale);
        let unit = printable(&scale.unit);
        if options.traditional {
            if !options.brief {
                self.page.text("\n\n\nflat profile:\n").text(EXPLANATION);
            }
            self.granularity(all, "");
        } else {
            let period = general(1.0 / scale.rate);
            self.page.text(&format!("Flat profile:\n\nEach sample counts as {period} {unit}.\n"));
        }
        if all == 0.0 {
            self.page.text(" no time accumulated\n\n");
        }
        let per_call = format!("{prefix}{unit:.1}/call");
        self.page.text("  %   cumulative   self              self     total           \n");
        self.page.text(&format!(
            " time {unit:>9.9}  {unit:>8.8}    calls {per_call:>8} {per_call:>8}  name    \n"
        ));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn periods_are_written_as_printf_does() {
        let periods = [1.0, 100.0, 60.0, 8128.0, 10_000.0, 1e6, 30_000.0]
            .map(|rate| super::general(1.0 / rate));
        assert_eq!(
            periods,
            ["1", "0.01", "0.0166667", "0.000123031", "0.0001", "1e-06", "3.33333e-05"]
        );
    }
}
