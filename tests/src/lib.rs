//! End-to-end scenarios over Tyto's real programs and sockets.
