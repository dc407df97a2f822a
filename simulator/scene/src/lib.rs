//! Tyto's simulated scenes: sound propagation, truth and scoring.
