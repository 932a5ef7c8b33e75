"""Chrome-style JSON traces: Kineto from 2020 on, legacy autograd, Ascend, B/E pairs."""
