//! Recurrent models, token by token, on Jetson-class GPUs: no_std and without allocation.
