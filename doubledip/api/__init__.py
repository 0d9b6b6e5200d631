"""The verbs, which `doubledip` exports. Each imports only what it needs, so that start-up stays short."""
