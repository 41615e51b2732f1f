"""The loop over an owner's steps, and one module for each verb."""
