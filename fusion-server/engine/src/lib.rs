//! Tyto's fusion engine: reports in, tracks out.
