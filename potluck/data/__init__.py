"""Reading data sets, and cutting them into shards. Nothing here needs torch."""
