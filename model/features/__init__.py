"""The nodes' features: their stored records, the vectors that learners get, and the cache of encoded rows."""
