//! What fills a peak, and what would make it fit.

pub(crate) mod remedy;
