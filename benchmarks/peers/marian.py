"""Marian's own commands, from pymarian: `marian.py train|decode|score OPTION…`."""

import sys

import _pymarian

_pymarian.main(sys.argv[1:])
