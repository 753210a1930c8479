"""What no formula depends on: tiling, addressing and launching."""
