//! Tests of deltastep through its public API.
