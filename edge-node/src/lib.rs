//! A Tyto node: hears sounds and reports their directions.
