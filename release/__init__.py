"""What ./dev manylinux, ./dev matrix and ./dev aarch64 do. See docs/architecture.md."""
