//! Finds or makes five spare bytes that a short jump can reach.

use std::ops::Range;

use arcprof_isa::x86_64::instruction::{continues, instructions};
use iced_x86::Instruction;

use super::{Form, JUMP_SIZE, Licence, SHORT_JUMP_SIZE, Window, Windows, is_movable};

impl Windows<'_> {
    /// Makes an attempt that needs a hop, and again after making room for one, if there was none.
    pub(super) fn with_hop(&mut self, address: u64, attempt: impl Fn(&mut Self) -> bool) -> bool {
        const NEAR: u64 = 112;
        attempt(self)
            || (self.find_hop(address, 0..0).is_none()
                && self.make_padding(address, &|hop| hop.abs_diff(address) < NEAR).is_some()
                && (self.window_at(address).is_some() || attempt(self)))
    }

    /// For a function of one byte that another follows at once.
    pub(super) fn displace_last_byte(&mut self, address: u64) -> bool {
        const JUMP: u8 = 0xe9;
        let next = address + 1;
        let is_last = |it: &Instruction| it.next_ip() == next && is_movable(it) && !continues(it);
        let is_plain = |it: &&Window| it.form == Form::Jump && !it.was_jumped_into;
        let Some(follower) = self.windows.get(&next).filter(is_plain).cloned() else {
            return false;
        };
        if !instructions(self.binary, &(address..next)).any(|it| is_last(&it))
            || !self.is_readable(address)
            || !self.may_change(address..next)
            || !self.is_whole(address..next + 1 + JUMP_SIZE)
        {
            return false;
        }
        // A longer window may hold a hop already.
        let length = follower.addresses.end - next;
        let takes_prefix =
            length < 2 * JUMP_SIZE && (length > JUMP_SIZE || self.extend(follower.addresses.end));
        // Segment overrides and REX.
        let prefixes =
            [0x26, 0x2e, 0x36, 0x3e].into_iter().chain(0x40..0x50).filter(|_| takes_prefix);
        let after = address + SHORT_JUMP_SIZE;
        let hops: Vec<_> = [JUMP]
            .into_iter()
            .chain(prefixes)
            .map(|byte| after.wrapping_add_signed((byte as i8).into()))
            .collect();
        let found = hops.iter().copied().find(|&hop| self.is_padding(hop));
        let Some(hop) = found.or_else(|| self.make_padding(address, &|hop| hops.contains(&hop)))
        else {
            return false;
        };
        self.take_padding(hop..hop + JUMP_SIZE);
        if hop != hops[0] {
            self.windows
                .entry(next)
                .and_modify(|it| it.form = Form::PrefixedJump((hop - after) as u8));
        }
        let form = Form::OverlappingHop(hop);
        self.windows
            .insert(address, Window { addresses: address..next, form, was_jumped_into: false });
        true
    }

    /// Code that is built for size has no padding, but the bytes of a long window serve as well.
    /// Gives the new padding, which is near `address` and suits.
    fn make_padding(&mut self, address: u64, suits: &dyn Fn(u64) -> bool) -> Option<u64> {
        let near = address.saturating_sub(128)..address + 128;
        let first = self.pieces.partition_point(|piece| piece.addresses.end <= near.start);
        let pieces =
            self.pieces[first..].iter().take_while(|piece| piece.addresses.start < near.end);
        let survey = self.survey;
        let mut starts = Vec::new();
        for piece in
            pieces.filter(|it| it.function.is_some() && !it.is_stub && !survey.is_opaque(it))
        {
            let in_reach = near.start.saturating_sub(JUMP_SIZE)..near.end;
            starts.extend(self.code.starts_in(piece, in_reach).filter(|it| suits(it + JUMP_SIZE)));
        }
        // Those that are displaced already come first, since they cost no further jump.
        starts.sort_by_key(|start| !self.windows.contains_key(start));
        starts.into_iter().find_map(|start| {
            let spare = start + JUMP_SIZE..start + 2 * JUMP_SIZE;
            let holder = self.windows.remove(&start);
            let is_plain = holder.as_ref().is_none_or(|it| {
                it.form == Form::Jump
                    && !it.was_jumped_into
                    && it.addresses.end < spare.end
                    && !self.only_adds
            });
            let last = self.code.before(spare.end).next().map_or(0, |it| it.ip());
            let is_made = is_plain
                && last > start
                && !(start..spare.end).contains(&address)
                && self.is_whole(spare.clone())
                && self
                    .fit(start, last, Licence::default())
                    .is_some_and(|(it, _)| it.addresses.end >= spare.end)
                && self.open(start, last, Licence::default());
            match holder {
                _ if is_made => _ = self.padding.insert(spare.start, spare.end),
                Some(holder) => _ = self.windows.insert(start, holder),
                None => {}
            }
            is_made.then_some(spare.start)
        })
    }

    fn is_padding(&self, hop: u64) -> bool {
        let holder = self.padding.range(..=hop).next_back();
        holder.is_some_and(|(_, &end)| hop + JUMP_SIZE <= end)
            && self.is_whole(hop..hop + JUMP_SIZE)
    }

    /// Five bytes of padding that a short jump which ends at `from` can reach, and that are not `taken`.
    pub(super) fn find_hop(&self, from: u64, taken: Range<u64>) -> Option<u64> {
        let reach = from.saturating_sub(128)..from + 128;
        let near = self.padding.range(..reach.end).rev().take_while(|&(_, &end)| end > reach.start);
        // A short function needs the start of the padding after it.
        let mut places = near.flat_map(|(&start, &end)| {
            (start.max(reach.start)..reach.end.min((end + 1).saturating_sub(JUMP_SIZE))).rev()
        });
        places.find(|&hop| {
            (hop >= taken.end || hop + JUMP_SIZE <= taken.start)
                && self.is_whole(hop..hop + JUMP_SIZE)
        })
    }

    pub(super) fn take_padding(&mut self, taken: Range<u64>) {
        let holder = self.padding.range(..=taken.start).next_back().filter(|_| !taken.is_empty());
        let Some((&start, &end)) = holder else { return };
        self.padding.remove(&start);
        let left = [(start, taken.start), (taken.end, end)];
        self.padding.extend(left.into_iter().filter(|(start, end)| start < end));
    }
}
