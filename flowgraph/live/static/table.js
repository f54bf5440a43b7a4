var k=`:host { display: block; min-width: 0; }
.card {
  display: flex; flex-direction: column; height: 100%; overflow: hidden; isolation: isolate;
  background: var(--card); border: 1px solid var(--line); border-radius: 10px;
}
header { display: flex; align-items: center; gap: 10px; flex: none; height: 38px; padding: 0 12px 0 14px; }
h2 { margin: 0; font-size: 13px; font-weight: 600; flex: none; max-width: 60%; }
.note { flex: 1; color: var(--muted); font-size: 11.5px; }
h2, .note, .cut { min-width: 0; overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
.body { position: relative; flex: 1 1 auto; min-height: 0; }
.message { margin: auto; padding: 18px 14px 26px; color: var(--muted); text-align: center; }
.tip {
  position: absolute; z-index: 1100; max-width: 280px; padding: 7px 10px; pointer-events: none;
  background: var(--raised); border: 1px solid var(--edge); border-radius: 7px; box-shadow: var(--shadow);
  font-size: 12px; overflow-wrap: anywhere;
}
.tip > div { display: flex; justify-content: space-between; gap: 16px; }
.tip > div > :first-child { color: var(--muted); flex: none; max-width: 60%; }
`;function n(e="",...t){let[r,...c]=e.split("."),s=document.createElement(r||"div");return s.classList.add(...c),s.append(...t.filter(i=>i||i===0)),s}function w(e,t){e.textContent!==t&&(e.textContent=t)}function v(e,t,r){for(;e.children.length>t;)e.lastChild.remove();for(;e.children.length<t;)e.append(r());return[...e.children]}function S(e){let t=new CSSStyleSheet;return t.replaceSync(e),t}var z=`[data-theme] {
  color-scheme: light;
  --page: #f3f5f8; --card: #fff; --raised: #f6f8fb; --line: #e1e6ed; --edge: #c3ccd8;
  --text: #17202c; --muted: #617083;
  --accent: #2563eb; --good: #059669; --warn: #d97706; --bad: #e11d48; --violet: #7c3aed; --cyan: #0891b2;
  --sea: #fafbfd; --land: #ebeff5; --border: #6d84a88c; --high: #6ba0f7; --low: #f68aa6;
  --truck: #1b2a4e; --shadow: 0 2px 10px #17202c1f;
  --mono: ui-monospace, "SF Mono", "JetBrains Mono", Menlo, Consolas, monospace;
  color: var(--text);
  font: 13px/1.4 Inter, system-ui, -apple-system, "Segoe UI", sans-serif;
  font-variant-numeric: tabular-nums;
}
[data-theme="dark"] {
  color-scheme: dark;
  --page: #0a0e14; --card: #11171f; --raised: #18202b; --line: #222c39; --edge: #3a4859;
  --text: #e6ebf2; --muted: #8b99ab;
  --accent: #5b9bff; --good: #34d399; --warn: #fbbf24; --bad: #fb7185; --violet: #a78bfa; --cyan: #22d3ee;
  --sea: #0d1219; --land: #18222f; --border: #6f8db866; --high: #2a63cc; --low: #b83260;
  --truck: #fcc24b; --shadow: 0 2px 12px #0009;
}
* { box-sizing: border-box; scrollbar-width: thin; scrollbar-color: var(--edge) transparent; }
[hidden] { display: none !important; }
button {
  font: inherit; font-size: 11.5px; color: var(--muted); background: var(--card); cursor: pointer;
  border: 1px solid var(--line); border-radius: 6px; padding: 2px 8px;
}
button:hover { color: var(--text); border-color: var(--edge); }
button[aria-pressed="true"] { color: var(--accent); border-color: var(--accent); }
.status { display: inline-flex; align-items: center; gap: 6px; color: var(--muted); font-weight: 500; }
.status::before { content: ""; width: 7px; height: 7px; border-radius: 50%; background: currentColor; }
.status.running { color: var(--good); }
.status.failed, .status.disconnected { color: var(--bad); }
`;var $=matchMedia("(prefers-color-scheme: dark)");function M(){let{jpThemeLight:e,vscodeThemeKind:t,theme:r}=document.body.dataset;return e?e==="true"?"light":"dark":t?t.includes("light")?"light":"dark":r??($.matches?"dark":"light")}function C(e,t,r=()=>{}){let c=()=>{e.dataset.theme!==M()&&(e.dataset.theme=M(),r())};e.dataset.theme=M();let s=new MutationObserver(c);s.observe(document.body,{attributes:!0}),$.addEventListener("change",c,{signal:t}),t?.addEventListener("abort",()=>s.disconnect())}var B=700;function F(e,t){let r=[z,k,e].map(S);function c(i,u){let[l,m,d,b]=[n("h2"),n("span.note"),n(".body"),n("p.message")],g=n("header",l,m,n("slot")),p=n(".card",g,d,b),h=i.attachShadow({mode:"open"});h.adoptedStyleSheets=r,h.append(p);let f={header:g,body:d,signal:u,label(o,a){w(l,o),w(m,a)},say(o){w(b,o||""),[d.hidden,b.hidden]=[!!o,!o]},colour:o=>getComputedStyle(p).getPropertyValue(`--${o}`).trim(),onProblem:o=>f.say(o),onTheme(){},onResize(o){let a=new ResizeObserver(()=>d.clientWidth&&o());a.observe(d),u.addEventListener("abort",()=>a.disconnect())}};f.say(),C(p,u,()=>f.onTheme());let x=t(f);return o=>o.kind==="problem"?f.onProblem(o.text):x(o)}function s({model:i,el:u}){let l=new AbortController,m=n(".flowgraph");u.append(m,n("style",`.${i.get("still")} { display: none; }`));let d=[],b,g,p,h=()=>{if(!l.signal.aborted){if(!m.isConnected)return void setTimeout(requestAnimationFrame,100,h);g=null,b??=c(m,l.signal);for(let x of[0,1,2]){let o=i.get(`feed${x}`);o?.byteLength&&o!==d[x]&&b(JSON.parse(new TextDecoder().decode(o))),d[x]=o}p??=setTimeout(()=>{p=null,l.signal.aborted||i.send(i.get("frame"))},B)}},f=()=>g??=requestAnimationFrame(h);return i.on("change:frame",f),f(),()=>l.abort()}return{mount:c,render:s}}var V=new Intl.NumberFormat("en",{notation:"compact",maximumSignificantDigits:3}),D=[];function P(e,t=0){if(t>8||Math.abs(e)>=1e15)return e.toPrecision(4);let r={minimumFractionDigits:t,maximumFractionDigits:t};return(D[t]??=new Intl.NumberFormat("en",r)).format(e)}var N=(e,t)=>e&&Math.abs(e)<.5*10**-t?e.toPrecision(2):P(e,t);function E(e,t=3){let r=e.filter(s=>typeof s=="number");if(r.every(Number.isInteger))return 0;let c=r.reduce((s,i)=>Math.max(s,Math.abs(i)),0);return Math.max(c<1e5?1:0,t-1-Math.floor(Math.log10(c)))}var T=`.body { overflow: auto; container-type: inline-size; max-height: var(--tallest, 290px); }
table { width: 100%; border-collapse: separate; border-spacing: 0; font-size: 12px; }
th, td {
  max-width: min(38em, 66cqw); height: 25px; padding: 0 8px; text-align: left;
  overflow: hidden; text-overflow: ellipsis; white-space: nowrap;
}
th { position: sticky; top: 0; background: var(--raised); color: var(--muted); font-size: 11px; font-weight: 500; }
tr + tr td { border-top: 1px solid var(--line); }
tr > :first-child { padding-left: 14px; }
tr > :last-child { padding-right: 14px; }
tbody tr:hover { background: var(--raised); }
.number { text-align: right; }
.null { color: var(--muted); font-style: italic; }
`;var I=/(^|_)(lon|lng|lat|longitude|latitude)$/i,oe=F(T,e=>{let[t,r]=[n("tr"),n("tbody")];return e.body.append(n("table",n("thead",t),r)),({title:c,note:s,columns:i})=>{let u=i[0]?.cells.length??0;e.label(c,s),e.say(u?"":"No rows yet");let l=v(t,i.length,()=>n("th")),m=v(r,u,()=>n("tr")).map(d=>v(d,i.length,()=>n("td")));i.forEach(({name:d,isNumber:b,isTime:g,cells:p},h)=>{let f=I.test(d)?5:E(p,4),x=g&&p.some(a=>a?.includes(".")),o=a=>x?`${a}${a.includes(".")?"":"."}000`.slice(0,23):a;w(l[h],d),l[h].className=b?"number":"",p.forEach((a,L)=>{let y=m[L][h];w(y,a===null?"NULL":typeof a=="number"?N(a,f):o(a)),y.title=a??"",y.className=`${l[h].className} ${a===null?"null":""}`})})}});export{oe as default};
