"""What a call may do: the policy, the questions that it asks, and trusted projects."""
