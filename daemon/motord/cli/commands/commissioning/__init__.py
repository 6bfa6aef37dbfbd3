"""Commands for commissioning an installation."""
