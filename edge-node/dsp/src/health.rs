//! Which channels can be trusted.

use std::fmt;

/// A channel that is left out.
#[derive(Clone, Debug, PartialEq)]
pub struct ChannelFault {
    /// Counted from 1.
    pub channel: usize,
}

impl fmt::Display for ChannelFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "channel {} is left out", self.channel)
    }
}
