"""COMTRADE (IEEE C37.111): a .cfg with its .dat, or both in one .cff."""

from motord_drivers.files.formats.comtrade.reader import read_file

__all__ = ["read_file"]
