//! A Tyto node's signal processing: samples in, reports out.
