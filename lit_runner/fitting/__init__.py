"""The parts of `fit`: what it checks first, where it is watched, and what it leaves."""
