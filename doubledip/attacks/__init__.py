"""Membership-inference attacks: `registry` holds their settings, and `run` carries them out."""
