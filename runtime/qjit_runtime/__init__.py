"""What compiled programs run on: loader, allocator, tape, threads and simulator."""
