//! The Tyto server: turns the nodes' bearings into tracks.
