"""The agent: one loop, its two protocols, and YAML actions."""
