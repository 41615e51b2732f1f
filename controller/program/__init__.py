"""What can be known of a spec with no cluster and no target, worked out once for each distinct one."""
