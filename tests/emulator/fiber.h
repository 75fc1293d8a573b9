// Fibers. On x86-64 they switch stacks directly; swapcontext, the fallback, makes a system call each time.
#include <cstdint>
#include <memory>

constexpr size_t kStackBytes = 64 * 1024;

#if defined(__x86_64__) && defined(__linux__)

struct Fiber {
  void* stack_pointer;
  std::unique_ptr<char[]> stack;

  void start(void (*entry)()) {
    if (!stack) stack.reset(new char[kStackBytes]);
    void** top = reinterpret_cast<void**>(stack.get() + kStackBytes);
    top[-2] = reinterpret_cast<void*>(entry);  // returning to it leaves the stack aligned as after a call
    stack_pointer = top - 8;                   // below the six saved registers
  }
};

extern "C" __attribute__((visibility("hidden"))) void switch_stack(void** save, void* resume);
asm(R"(
  .text
  .hidden switch_stack
  .type switch_stack, @function
switch_stack:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  pop %rax
  jmp *%rax
)");

inline void switch_fiber(Fiber& from, Fiber& to) { switch_stack(&from.stack_pointer, to.stack_pointer); }

#else
#include <ucontext.h>

struct Fiber {
  ucontext_t context;
  std::unique_ptr<char[]> stack;

  void start(void (*entry)()) {
    if (!stack) stack.reset(new char[kStackBytes]);
    getcontext(&context);
    context.uc_stack.ss_sp = stack.get();
    context.uc_stack.ss_size = kStackBytes;
    makecontext(&context, entry, 0);
  }
};

inline void switch_fiber(Fiber& from, Fiber& to) { swapcontext(&from.context, &to.context); }

#endif
