"""The parts of `motord init`: instrument discovery, questions and the config text."""
