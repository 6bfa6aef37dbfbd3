"""`motord fleet`: one page for every node on a broker, built from their retained topics."""
