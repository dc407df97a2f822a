//! Tyto's simulator: scenes, scores, load and the demo.
