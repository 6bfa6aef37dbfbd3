"""The version of the installed release."""

from importlib.metadata import version

VERSION = version("motord")
