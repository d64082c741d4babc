//! How lately a cell was used, in two bytes.

/// An era lasts for as many uses as this share of the cells.
const ERAS_PER_ROUND: usize = 64;

#[derive(Default)]
pub(super) struct Uses {
    pub total: u64,
    /// The present one. It wraps, so a cell that is left for a thousand rounds may seem young for a while, which only costs memory.
    pub era: u16,
    era_ends_at: u64,
}

impl Uses {
    /// Counts a use of one of so many `cells`.
    #[inline]
    pub fn count(&mut self, cells: usize) {
        self.total += 1;
        if self.total > self.era_ends_at {
            (self.era, self.era_ends_at) = (self.era.wrapping_add(1), self.total + (cells / ERAS_PER_ROUND) as u64);
        }
    }

    /// How many eras have passed since `era`.
    pub fn age(&self, era: u16) -> u16 {
        self.era.wrapping_sub(era)
    }
}
