"""Where events come from: data sets, users' files and the synthetic graph."""
